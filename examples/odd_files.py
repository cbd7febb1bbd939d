"""Decodes a folder as people have them. Names and padding do not matter, and what is no image is named."""

import tempfile
from pathlib import Path

import numpy as np

import inbounds as ib

pixels = (np.indices((120, 160, 3)).sum(axis=0) // 2).astype(np.uint8)
clean = ib.image.encode(pixels, "jpeg")
good = {
    "IMG_0001.JPG": clean,
    "no extension": clean,
    "été n° 2 [bold].png": clean,
    "padded.jpg": clean + bytes(4096),
}
bad = {
    "empty.jpg": b"",
    "animation.jpg": b"GIF89a",
    "download.jpg": b"<!DOCTYPE html><title>404 Not Found</title>",
    "cut.jpg": clean[: len(clean) // 2],
}

device = ib.device("auto")
with tempfile.TemporaryDirectory() as folder:
    for name, data in (good | bad).items():
        Path(folder, name).write_bytes(data)
    paths = sorted(Path(folder).iterdir())
    results = ib.image.decode_batch(paths, device, errors="return")

expected = ib.image.decode(clean, device).numpy()
for path, result in zip(paths, results, strict=True):
    if isinstance(result, ib.image.DecodeError):
        assert path.name in bad
        print(f"{path.name}: {result.kind}: {result.cause}")
    else:
        assert path.name in good and np.array_equal(result.numpy(), expected)
        print(f"{path.name}: the same pixels as the clean file")
print(f"decoded {len(good)} of {len(paths)} files on {device}")
