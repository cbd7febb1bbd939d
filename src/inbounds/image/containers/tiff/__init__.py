"""Slides and other TIFF files whose tiles or strips are JPEG or JPEG 2000."""
