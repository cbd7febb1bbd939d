"""Helpers for every kind of container: random numbers and bytes, the limits, and the `transcode` call."""

import contextlib
import io

from inbounds import image
from inbounds.cli import main

LIMITS = image.Limits(decoded_bytes=1 << 26, code_blocks=1 << 16)

_SMALL = (0, 0, 1, 1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 64)


def near_or_edge(rng, value, bits):
    """An unsigned number of so many bits: near `value`, small, near a power of two, or any."""
    choices = (
        value + rng.choice((-2, -1, 1, 2)),
        value * rng.choice((2, 3, 256)),
        value // 2,
        rng.choice(_SMALL),
        rng.choice(_SMALL),
        (1 << rng.randrange(bits + 1)) - rng.randrange(2),
        -rng.randrange(1, 4),
        rng.getrandbits(bits),
    )
    return rng.choice(choices) % (1 << bits)


def with_changed_bytes(rng, data, start=0):
    """A byte or a run of bytes is replaced, removed or inserted, or the end is cut off."""
    out, at, size = bytearray(data), rng.randrange(start, max(len(data), start + 1)), rng.randint(1, 8)
    match rng.randrange(7):
        case 0 | 1 | 2:
            out[at : at + 1] = bytes(near_or_edge(rng, byte, 8) for byte in out[at : at + 1])
        case 3:
            out[at : at + size] = rng.choice((b"\0", b"\xff")) * size
        case 4:
            del out[at : at + size]
        case 5:
            out[at:at] = rng.randbytes(size)
        case 6:
            del out[at:]
    return bytes(out)


def some_of(rng, **options):
    """Each option a quarter of the time, with one of its values."""
    return {name: rng.choice(values) for name, values in options.items() if rng.random() < 0.25}


def transcode(source, destination):
    """Runs the command on a folder, and gives its exit status and what it printed."""
    with contextlib.redirect_stdout(output := io.StringIO()), contextlib.redirect_stderr(output):
        try:
            main(["transcode", str(source), str(destination), "--device", "cpu"])
        except SystemExit as stop:
            status = stop.code
    assert status in (0, 1), f"the exit status is {status}\n{output.getvalue()}"
    return status, output.getvalue()
