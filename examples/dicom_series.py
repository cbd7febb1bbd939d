"""Reads a study's largest CT to the GPU, in Hounsfield units, with its affine. Needs inbounds[dicom].

python examples/dicom_series.py [FOLDER]

Without a folder it makes a study: a localiser, and a ball of bone in air in shuffled HTJ2K files.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pydicom
from pydicom import encaps, uid

from inbounds import image


def read(folder):
    scans = [each for each in image.list_series(folder) if each.modality == "CT"] or sys.exit(
        "There is no CT."
    )
    largest = max(scans, key=lambda each: each.shape[0])
    volume = image.read_dicom(folder, "auto", rescale=True, series=largest)  # The GPU, if there is one.
    print(volume.affine)  # It takes (frame, row, column, 1) to millimetres in the patient.
    return volume  # `torch.from_dlpack(volume)` takes it where it is, and `np.asarray` brings it to the host.


def write_series(folder, number, description, hounsfield):
    series = uid.generate_uid()
    streams = image.encode_batch((hounsfield + 1024).astype(np.uint16), "htj2k", bits=12)
    for name, index in enumerate(np.random.default_rng(0).permutation(len(streams))):
        ct = pydicom.Dataset()
        ct.file_meta = pydicom.FileMetaDataset()
        ct.file_meta.TransferSyntaxUID = uid.HTJ2KLossless
        ct.SOPClassUID, ct.SOPInstanceUID, ct.Modality = uid.CTImageStorage, uid.generate_uid(), "CT"
        ct.SeriesInstanceUID, ct.SeriesNumber, ct.SeriesDescription = series, number, description
        (ct.Rows, ct.Columns), ct.SamplesPerPixel = hounsfield.shape[1:], 1
        ct.BitsAllocated, ct.BitsStored, ct.HighBit, ct.PixelRepresentation = 16, 12, 11, 0
        ct.PhotometricInterpretation, ct.RescaleSlope, ct.RescaleIntercept = "MONOCHROME2", 1, -1024
        ct.ImageOrientationPatient, ct.PixelSpacing = [1, 0, 0, 0, 1, 0], [0.5, 0.5]
        ct.ImagePositionPatient = [-32, -32, 2.0 * index - 30]
        ct.PixelData = encaps.encapsulate([streams[index]])
        ct.save_as(folder / f"IM{number}_{name}", enforce_file_format=True)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", help="of the files of a study")
if folder := parser.parse_args().folder:
    volume = read(folder)
else:
    z, y, x = np.ogrid[-30:34:2, -32:32:0.5, -32:32:0.5]
    ball = np.where(z**2 + y**2 + x**2 < 25**2, 700, -1000)
    with tempfile.TemporaryDirectory() as folder:
        write_series(Path(folder), 1, "Localiser", ball.max(axis=0, keepdims=True))
        write_series(Path(folder), 2, "Bone", ball)
        volume = read(folder)
    np.testing.assert_array_equal(volume, ball)
    centre = np.argwhere(ball > 0).mean(axis=0)
    np.testing.assert_allclose(volume.affine @ (*centre, 1), (0, 0, 0, 1), atol=1e-9)
print(f"read {len(volume)} frames on {volume.device}")
