"""Decodes and encodes images on the CPU or a GPU, a batch at a time."""

import typing as _typing

from inbounds.batching.errors import DecodeError, EncodeError
from inbounds.batching.lazy_import import load as _load
from inbounds.batching.limits import Limits
from inbounds.image.api import decode, decode_batch, decode_components, decode_tensor, info
from inbounds.image.metadata import Box, ComponentInfo, ImageInfo

if _typing.TYPE_CHECKING:
    from inbounds.image.containers.opening import open_slide, open_tiff
    from inbounds.image.containers.slide import Slide
    from inbounds.image.containers.tiled import SlideLevel
    from inbounds.image.encoding import encode, encode_batch
    from inbounds.image.precompile import warm
    from inbounds.image.transcoding.api import transcode, transcode_batch
    from inbounds.image.volume import Series, Volume, list_series, read_dicom
else:
    # These names are imported on their first use, so that a process that only decodes starts sooner.
    _MODULES = {
        "Series": "volume",
        "Slide": "containers.slide",
        "SlideLevel": "containers.tiled",
        "Volume": "volume",
        "encode": "encoding",
        "encode_batch": "encoding",
        "list_series": "volume",
        "open_slide": "containers.opening",
        "open_tiff": "containers.opening",
        "read_dicom": "volume",
        "transcode": "transcoding.api",
        "transcode_batch": "transcoding.api",
        "warm": "precompile",
    }

    def __getattr__(name: str) -> _typing.Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(_load(f".{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *_MODULES]


__all__ = [
    "Box",
    "ComponentInfo",
    "DecodeError",
    "EncodeError",
    "ImageInfo",
    "Limits",
    "Series",
    "Slide",
    "SlideLevel",
    "Volume",
    "decode",
    "decode_batch",
    "decode_components",
    "decode_tensor",
    "encode",
    "encode_batch",
    "info",
    "list_series",
    "open_slide",
    "open_tiff",
    "read_dicom",
    "transcode",
    "transcode_batch",
    "warm",
]
