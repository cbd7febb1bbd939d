"""Reads DICOM files. It needs pydicom, so this package is imported on first use."""

import importlib.util
import sys

from inbounds.image.core.extras import require

# pydicom is slow to import, and most series are read without it. `parsing` checks its version.
if "pydicom" in sys.modules or not importlib.util.find_spec("pydicom"):
    require("dicom", "DICOM")
