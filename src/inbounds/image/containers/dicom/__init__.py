"""Reads and rewrites DICOM files. pydicom parses their elements, so this is loaded only when it is needed."""

from inbounds.image.core.extras import require

require("dicom", "DICOM")
