"""Rewrites DICOM files with HTJ2K or uncompressed frames. It needs pydicom, so it is loaded on demand."""

from inbounds.image.core.extras import require

require("dicom", "DICOM")
