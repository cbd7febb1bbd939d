"""PackBits, the run-length code of TIFF and of DICOM RLE."""
