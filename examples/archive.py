"""Converts a folder tree of JPEG, JPEG 2000 and DICOM files to HTJ2K, and resumes. Needs inbounds[dicom]."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pydicom
from pydicom import examples, uid

import inbounds as ib


def transcode(folder):
    """Runs the command as a shell would, and gives its exit status."""
    print("$ inbounds transcode old new", flush=True)
    command = [sys.executable, "-m", "inbounds", "transcode", "old", "new"]
    return subprocess.run(command, cwd=folder).returncode


with tempfile.TemporaryDirectory() as folder:
    old, new = Path(folder, "old"), Path(folder, "new")
    (old / "scans").mkdir(parents=True)
    pixels = (np.indices((240, 320, 3)).sum(axis=0) // 3).astype(np.uint8)
    (old / "photo.JPG").write_bytes(ib.image.encode(pixels, "jpeg"))
    (old / "map.jp2").write_bytes(ib.image.encode(pixels, "j2k", container="file"))
    (old / "scans/IM1").write_bytes(examples.get_path("ct").read_bytes())
    (old / "notes.txt").write_text("Files of other kinds are copied.")
    (old / "download.jpg").write_text("<html>404 Not Found</html>")

    assert transcode(folder) == 1  # One file failed, and the others were written.
    (old / "download.jpg").write_bytes(ib.image.encode(pixels[::-1], "jpeg"))
    assert transcode(folder) == 0  # This converts only what is missing.

    device = ib.device("auto")
    for source, output in (("photo.JPG", "photo.jph"), ("map.jp2", "map.jph")):
        before, after = ib.image.decode_batch([old / source, new / output], device)
        np.testing.assert_array_equal(after.numpy(), before.numpy())
    before, after = pydicom.dcmread(old / "scans/IM1"), pydicom.dcmread(new / "scans/IM1")
    assert after.file_meta.TransferSyntaxUID == uid.HTJ2KLossless
    assert after.SOPInstanceUID == before.SOPInstanceUID
    np.testing.assert_array_equal(ib.image.read_dicom(after, device).numpy()[0], before.pixel_array)
    print(f"the archive has the same pixels on {device}")
