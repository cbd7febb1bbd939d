"""Rewrites DICOM files with HTJ2K frames. It needs pydicom, so it is loaded at the first DICOM file."""

from inbounds.image.core.extras import require

require("dicom", "DICOM")
