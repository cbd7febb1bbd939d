"""Lets pydicom decode JPEG, JPEG-LS, JPEG 2000, HTJ2K and RLE with inbounds, once `enable` is called."""

import dataclasses
import functools
import weakref
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.batching.limits import DEFAULT_LIMITS
from inbounds.batching.oom import releases_on_oom
from inbounds.image.containers.dicom.frame_batch import codestream_start
from inbounds.image.containers.dicom.pixel_format import (
    PixelFormat,
    PixelModule,
    coded_pixel_format,
    coded_shape,
    describe_sizes,
    has_coded_width,
    size_mismatch,
    states_sign,
)
from inbounds.image.containers.dicom.storage import stream_spec_for
from inbounds.image.containers.dicom.volume_assembly import converted_on_host
from inbounds.image.core import registry
from inbounds.image.core.arguments import as_color
from inbounds.image.core.batch import parse_headers
from inbounds.image.core.decoding import decode_images
from inbounds.image.core.options import ColorOverride

__all__ = ["disable", "enable"]

LABEL = "inbounds"
"""The plug-in's name, which pydicom's `decoding_plugin` option takes."""
DECODER_DEPENDENCIES = {
    syntax: ("inbounds",) for codec in registry.CODECS for syntax in codec.transfer_syntaxes
}
"""The transfer syntaxes that the plug-in decodes, in the form that pydicom requires of a plug-in."""

_device = "cpu"


@dataclasses.dataclass
class _RunnerState:
    """The state of a decode that pydicom 3.0's `DecodeRunner` does not keep itself."""

    label: str
    """The data set's photometric interpretation."""
    decoded_as: str | None = None
    """The photometric interpretation of the frames that were decoded so far."""


_runner_states: weakref.WeakKeyDictionary[Any, _RunnerState] = weakref.WeakKeyDictionary()


def enable(device: str = "cpu") -> None:
    """Make inbounds the first plug-in that pydicom tries, for each transfer syntax that it decodes."""
    global _device
    _device = ib.device(device)
    disable()
    for decoder in _decoders():
        decoder.add_plugin(LABEL, (__name__, "decode_frame"))
        # pydicom tries plug-ins in the order in which they came, and has no public way to change it.
        decoder._available = {LABEL: decoder._available[LABEL]} | decoder._available
    _keep_labels()


def disable() -> None:
    """Restore pydicom to its state before `enable`."""
    for decoder in _decoders():
        if LABEL in decoder.available_plugins:
            decoder.remove_plugin(LABEL)
    runner = _runner_class()
    if original := getattr(runner.set_decoders, "without_inbounds", None):
        runner.set_decoders = original


def _keep_labels() -> None:
    """Record each runner's photometric interpretation before it decodes.

    pydicom 3.0 replaces the label with a guess from a frame's markers before it calls a plug-in, and keeps
    neither the label nor the data set. Later versions put their guess in the frame's own options.
    """
    runner = _runner_class()
    if hasattr(runner, "set_frame_option"):
        return
    original = runner.set_decoders

    @functools.wraps(original)
    def set_decoders(self: Any, decoders: Any) -> None:
        _runner_states[self] = _RunnerState(str(self.get_option("photometric_interpretation")))
        original(self, decoders)

    vars(set_decoders)["without_inbounds"] = original
    runner.set_decoders = set_decoders


def _runner_class() -> Any:
    from pydicom.pixels.decoders.base import DecodeRunner

    return DecodeRunner


def _decoders() -> list[Any]:
    from pydicom.pixels.decoders.base import get_decoder
    from pydicom.uid import UID

    # pydicom has no decoder to which a plug-in for a retired transfer syntax could be added.
    return [get_decoder(syntax) for syntax in DECODER_DEPENDENCIES if not UID(syntax).is_retired]


def is_available(uid: str) -> bool:
    return uid in DECODER_DEPENDENCIES


@releases_on_oom
def decode_frame(frame: bytes, runner: Any) -> bytearray:
    """Decode one frame for pydicom, which then converts colours and clears unused bits as its options say.

    `partial`, `color` and `limits` are taken from those options too.
    """
    frame, header = bytes(frame), _header_of(runner)
    partial, limits = runner.get_option("partial", False), runner.get_option("limits", DEFAULT_LIMITS)
    color = as_color(runner.get_option("color", None))
    if color == ColorOverride.YCBCR and header.samples != 3:
        raise ib.image.DecodeError("request", 'color="ycbcr" needs three samples', None)
    spec = stream_spec_for(runner.transfer_syntax, header)
    parse = functools.partial(
        parse_headers, device=_device, limits=limits, color="rgb", partial=partial, spec=spec
    )
    batch = parse([frame])
    if isinstance(info := batch.describe(0), ib.image.DecodeError):
        raise info
    if problem := size_mismatch(header, info):
        raise ib.image.DecodeError("damaged", problem, None)
    pixel_format = coded_pixel_format(header, info, color)
    if info.container:
        batch = parse([frame[codestream_start(frame) :]])
    samples = np.asarray(decode_images(batch, "raise")[0].numpy())
    if info.format == "rle" and runner.get_option("rle_segment_order", ">") == "<":
        samples = samples.byteswap()
    if coded_shape(info) != header.shape and has_coded_width(header, [pixel_format.values(samples)]):
        raise _needs_read_dicom(describe_sizes(header, info))
    if states_sign(info) and runner.get_option("apply_j2k_sign_correction", True):
        samples = pixel_format.values(samples)
    if pixel_format.bits > header.allocated and not pixel_format._replace(bits=header.allocated).fits(
        samples
    ):
        raise _needs_read_dicom(f"samples of {info.bits} bits do not fit BitsAllocated")
    if pixel_format.has_partial_range and pixel_format.dtype.kind == "u" and _wants_rgb(runner):
        samples = converted_on_host(pixel_format, samples)
        pixel_format = pixel_format._replace(photometric="RGB", is_ycbcr=False)

    # Options are set last, since another plug-in may have to decode a frame that failed here.
    _describe_frame(runner, header, pixel_format)
    if pixel_format.bits > header.stored:
        runner.set_option("correct_unused_bits", False)
    return bytearray(samples.astype(runner.pixel_dtype, copy=False).data)


def _wants_rgb(runner: Any) -> bool:
    """Whether pydicom would convert full-range YCbCr of its own accord. It has no conversion for the rest."""
    return bool(runner.get_option("as_rgb", True)) and not runner.get_option("force_rgb", False)


def _needs_read_dicom(cause: str) -> Exception:
    return ib.image.DecodeError("unsupported", f"{cause}; `image.read_dicom` reads them", None)


def _describe_frame(runner: Any, header: PixelModule, pixel_format: PixelFormat) -> None:
    """Tell pydicom the samples' format: for this frame from version 3.1, and before that for all frames."""
    options: dict[str, Any] = {}
    if header.samples > 1:
        options = {"planar_configuration": 0, "photometric_interpretation": pixel_format.photometric}
    if hasattr(runner, "set_frame_option"):
        options |= {"decoding_plugin": LABEL, "bits_allocated": max(header.allocated, 8)}
        for name, value in options.items():
            runner.set_frame_option(runner.index, name, value)
        return
    run = _runner_states.setdefault(runner, _RunnerState(header.photometric))
    if run.decoded_as not in (None, pixel_format.photometric):
        raise _needs_read_dicom("pydicom 3.0 cannot take frames in different colour spaces")
    run.decoded_as = pixel_format.photometric
    for name, value in options.items():
        runner.set_option(name, value)


def _header_of(runner: Any) -> PixelModule:
    run = None if hasattr(runner, "set_frame_option") else _runner_states.get(runner)
    return PixelModule(
        rows=runner.rows,
        columns=runner.columns,
        samples=runner.samples_per_pixel,
        allocated=runner.bits_allocated,
        stored=runner.bits_stored,
        high_bit=runner.bits_stored - 1,
        signed=bool(runner.pixel_representation),
        photometric=run.label if run else str(runner.photometric_interpretation),
    )
