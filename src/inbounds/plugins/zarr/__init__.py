"""Reads zarr arrays straight to a device, and gives zarr a codec that stores chunks in HTJ2K."""

from inbounds.image.core.extras import require

require("zarr", "`inbounds.plugins.zarr`")

from inbounds.plugins.zarr.api import read  # noqa: E402
from inbounds.plugins.zarr.codec import Htj2kCodec, ImagecodecsHtj2kCodec, configure  # noqa: E402

__all__ = ["Htj2kCodec", "ImagecodecsHtj2kCodec", "configure", "read"]
