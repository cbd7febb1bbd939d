import pytest
from streams.inputs import assert_decompresses, originals
from streams.peers.deflate import STRATEGIES, WBITS, compress, libdeflate


@pytest.mark.parametrize("codec", WBITS)
def test_encoders_at_every_level_and_strategy(device, codec):
    data = originals(1, 200, 100_000)
    streams = [
        compress(each, codec, k % 10, 1 + k % 9, STRATEGIES[k // 10 % 5]) for k, each in enumerate(data)
    ]
    streams += [libdeflate(each, codec, k % 13) for k, each in enumerate(data[:104])]
    assert_decompresses(streams, data + data[:104], codec, device)
