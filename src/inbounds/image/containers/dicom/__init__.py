"""Reads DICOM files. pydicom parses their elements, so this package is imported on first use."""

from inbounds.image.core.extras import require

require("dicom", "DICOM")
