import pickle
import zlib

import mock_driver
import numpy as np
import pytest
from harness import run_script
from streams.fuzz import peer_of
from streams.inputs import originals, results

import inbounds as ib
from inbounds import image
from inbounds.compression import DecodeError, Limits, batch, decompress
from inbounds.compression.decompressor import CODECS

DATA = originals(7, 40, 20_000)
STREAMS = list(map(zlib.compress, DATA))


def test_results_are_arrays_on_the_device(device):
    found = decompress(iter(STREAMS), "zlib", device)
    assert len(found) == len(DATA) and {ib.array_info(each).device for each in found} == {ib.device(device)}
    assert [(each.dtype, each.shape) for each in found[-2:]] == [
        (np.uint8, (len(each),)) for each in DATA[-2:]
    ]
    assert list(decompress([], "zlib", device, sizes=[])) == []


def test_any_host_buffer_is_a_stream(device):
    stream, expected = STREAMS[2], DATA[2]
    strided = np.frombuffer(stream, np.uint8).repeat(2)[::2]
    words = np.frombuffer(stream + bytes(-len(stream) % 4), np.uint32)
    assert results([bytearray(stream), memoryview(stream), strided, words], "zlib", device) == [expected] * 4
    lengths = np.array([len(each) for each in STREAMS])
    buffer = (np.empty if device == "cpu" else ib.pinned)(lengths.sum() + 9, np.uint8)
    buffer[5:-4] = np.frombuffer(b"".join(STREAMS), np.uint8)
    slices = ib.Slices(buffer, 5 + lengths.cumsum() - lengths, lengths)
    assert results(slices, "zlib", device) == DATA
    assert results(slices[::-7], "zlib", device) == DATA[::-7]


def test_a_tensor_on_the_cpu_is_a_stream():
    class Tensor:
        def __init__(self, array):
            self.ndim, self.dtype = array.ndim, array.dtype
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    array = np.frombuffer(STREAMS[2], np.uint8)
    assert results([Tensor(array.copy()), Tensor(array.repeat(2)[::2])], "zlib") == [DATA[2]] * 2
    with pytest.raises(TypeError, match="list of streams"):
        decompress(Tensor(array), "zlib")


def test_sizes_are_upper_bounds_in_any_form():
    exact = [len(each) for each in DATA]
    for sizes in max(exact), np.array(exact, np.uint32), iter(exact), 1 << 60:
        assert results(STREAMS, "zlib", sizes=sizes) == DATA


def test_many_chunks_with_bad_streams_among_them(device, monkeypatch):
    monkeypatch.setattr(batch, "SCRATCH_BYTES", 16_000)
    streams = [each[:-5] if k % 7 == 3 else each for k, each in enumerate(STREAMS)]
    for sizes in None, 20_000:
        found = results(streams, "zlib", device, sizes)
        assert [getattr(each, "index", None) if k % 7 == 3 else each for k, each in enumerate(found)] == [
            k if k % 7 == 3 else each for k, each in enumerate(DATA)
        ]
    with pytest.raises(DecodeError, match=r"^stream 3 of the batch: truncated"):
        decompress(streams, "zlib", device)


def test_the_errors_and_limits_are_those_of_images():
    assert (DecodeError, Limits) == (image.DecodeError, image.Limits)
    copy = pickle.loads(pickle.dumps(decompress([STREAMS[1], b""], "zlib", errors="return")))
    assert copy[0].tobytes() == DATA[1] and copy[1].kind == "truncated"
    assert str(copy[1]).startswith("stream 1 of the batch: truncated")


def test_the_result_is_a_sequence_and_no_more():
    found = decompress(STREAMS[:2], "zlib")
    assert [name for name in dir(found) if name[0] != "_"] == ["count", "index"]
    assert found[-2].tobytes() == DATA[0]
    for index in 2, -3:
        with pytest.raises(IndexError, match=f"index {index} is out of range for 2 decompressed streams"):
            found[index]


def test_a_stream_past_four_gibibytes_is_refused_unread():
    assert "limit is 4 GiB" in results([np.zeros(1 << 32, np.uint8), STREAMS[0]], "zlib")[0].cause


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"streams": STREAMS[0]}, TypeError, "list of streams"),
        ({"streams": ["file.gz"]}, TypeError, "not str"),
        ({"codec": "brotli"}, ValueError, 'codec must be "deflate" or'),
        ({"errors": "ignore"}, ValueError, "errors must be"),
        ({"sizes": [1, 2]}, ValueError, r"one for each stream: its shape is \(2,\), not \(40,\)"),
        ({"streams": ib.Files([__file__])}, TypeError, r"files\.read\(\)"),
        ({"sizes": 1.5}, TypeError, "integers"),
        ({"sizes": -1}, ValueError, "from 0"),
        ({"limits": 100}, TypeError, "Limits"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        decompress(**{"streams": STREAMS, "codec": "zlib", **arguments})


def test_a_format_loads_no_other(tmp_path):
    script = f"""
        import sys
        from inbounds.compression import decompress
        decompress([{peer_of("zlib").seeds("zlib")[0]!r}], "zlib", sizes=9999)
        print(*sys.modules)
    """
    loaded = run_script(tmp_path, script).stdout.split()
    others = {"inbounds.compression." + row.partition(":")[0].split(".")[1] for row in CODECS.values()}
    assert (others | {"inbounds.image"}) & {*loaded} == {"inbounds.compression.deflate"}


def test_memory_divides_a_gpus_batch_only_if_it_may_not_fit(tmp_path):
    source = """
    import numpy as np
    from inbounds.batching.limits import Limits
    from inbounds.compression import batch
    from inbounds.compression.decompressor import decompressor_for

    def chunks(count, sizes):
        run = batch.Batch(decompressor_for("zlib", "cuda:0"), [bytes(1000)] * count, sizes, Limits())
        return len(run._divide(np.arange(count))[0])

    vast = batch.Batch(decompressor_for("lzw", "cuda:0"), [bytes(1 << 20)] * 4000, np.full(4000, 9), Limits())
    parts, in_flight = vast._divide(np.arange(4000))
    assert max(map(len, parts)) * in_flight << 20 <= batch.SCRATCH_BYTES / 2

    batch.SCRATCH_BYTES = 8 * 2100  # An eighth holds two streams.
    assert chunks(4, np.full(4, 80)) == 1
    assert chunks(4, None) == 2
    assert chunks(20, np.full(20, 80)) == 10
    """
    mock_driver.run(tmp_path, source)
