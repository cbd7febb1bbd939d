"""Reads DICOM slides: the instances of a series of VL Whole Slide Microscopy images (PS3.3 A.32.8)."""
