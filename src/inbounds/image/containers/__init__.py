"""Formats that hold the streams of codecs: TIFF and DICOM."""
