"""The public functions that describe and decode images."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import inbounds as ib
from inbounds.batching import validation
from inbounds.batching.errors import DecodeError
from inbounds.batching.features import features_of
from inbounds.batching.lazy_import import load
from inbounds.batching.limits import DEFAULT_LIMITS, Limits
from inbounds.batching.oom import releases_on_oom
from inbounds.batching.validation import Errors
from inbounds.image.core import arguments
from inbounds.image.core.arguments import Color, Filter, Region, Regions, Tables
from inbounds.image.core.batch import Batch, parse_headers
from inbounds.image.core.decoding import decode_files, decode_images
from inbounds.image.core.error_codes import missing_frame_error
from inbounds.image.core.options import AUTO_REDUCE
from inbounds.image.core.results import DecodedGroups, array_at
from inbounds.image.core.shape import dtype_of, shape_of
from inbounds.image.io.inputs import Input
from inbounds.image.io.urls import StorageOptions, with_options
from inbounds.image.metadata import ImageInfo


def info(
    data: Input,
    *,
    frame: int | None = None,
    limits: Limits = DEFAULT_LIMITS,
    storage_options: StorageOptions = None,
) -> ImageInfo:
    """Describe a file from its headers, whether or not it can be decoded.

    `frame` chooses among the pages of a TIFF file, which may differ. By default the first is described.
    """
    containers = arguments.as_container_options(frame)
    files = with_options([data], storage_options)
    batch = parse_headers(files, "cpu", limits, only_describe=True, containers=containers)
    if isinstance(found := batch.describe(0), DecodeError):
        raise found
    if frame and frame >= found.frames:
        raise missing_frame_error(frame, found.frames, batch.job.files.names.get(0))
    return found


@releases_on_oom
def decode(
    data: Input,
    device: str = "cpu",
    reduce: int = 0,
    region: Region | None = None,
    layers: int | None = None,
    out: Any = None,
    *,
    color: Color = None,
    partial: bool = False,
    tables: bytes | None = None,
    frame: int | None = None,
    stored: bool = False,
    rescale: bool = False,
    display: bool = False,
    limits: Limits = DEFAULT_LIMITS,
    storage_options: StorageOptions = None,
) -> Any:
    """Decode an image to an array of shape (H, W) or (H, W, C), in the channels that its file declares.

    `reduce` halves its size that many times, `region` is (y0, x0, y1, x1) at full size, and `layers` stops at
    that many quality layers. `color` says what the components are, if the caller knows better than the file.
    With `partial`, a file that is cut short gives the best picture that it can. `tables` is a JPEG stream
    with the tables that the file leaves out.

    A DICOM or TIFF file of several frames needs `frame`, which counts from 0. Its palette is applied, and
    grey whose least value is white is inverted, unless `stored` asks for its stored values. `rescale` and
    `display` give the values of a DICOM file that they give in `read_dicom`. `stored` also gives the samples
    of a PNG file as they are coded, such as the indices of its palette.

    Here and in the other functions, a path may be a URL, for which `storage_options` go to fsspec.
    """
    device, regions = ib.device(device), None if region is None else [region]
    reduce, spec = arguments.as_reduce(reduce), arguments.as_spec(tables, 1)
    containers = arguments.as_container_options(frame, stored, rescale, display)
    files = with_options([data], storage_options)
    batch = parse_headers(
        files, device, limits, reduce, regions, layers, color, partial, spec=spec, containers=containers
    )
    batch.job.raise_first_error()
    if out is None:
        return _decode_one(batch)
    shape = batch.shapes[0]
    arguments.check_out(out, shape_of(shape), dtype_of(shape))
    ib.copy(out, _decode_one(batch))
    return out


@releases_on_oom
def decode_components(
    data: Input,
    device: str = "cpu",
    reduce: int = 0,
    *,
    region: Region | None = None,
    layers: int | None = None,
    partial: bool = False,
    tables: bytes | None = None,
    limits: Limits = DEFAULT_LIMITS,
    storage_options: StorageOptions = None,
) -> list[Any]:
    """Decode an image's components as coded: each at its own size, with no palette or colour-space step."""
    device, regions = ib.device(device), None if region is None else [region]
    reduce, spec = arguments.as_reduce(reduce), arguments.as_spec(tables, 1)
    files = with_options([data], storage_options)
    batch = parse_headers(
        files, device, limits, reduce, regions, layers, partial=partial, spec=spec, planar=True
    )
    return decode_images(batch, "raise").planes(0)


@releases_on_oom
def decode_batch(
    files: Iterable[Input],
    device: str = "cpu",
    errors: Errors = "raise",
    *,
    reduce: int = 0,
    regions: Regions = None,
    layers: int | None = None,
    color: Color = None,
    partial: bool = False,
    tables: Tables = None,
    frame: int | None = None,
    stored: bool = False,
    rescale: bool = False,
    display: bool = False,
    limits: Limits = DEFAULT_LIMITS,
    storage_options: StorageOptions = None,
) -> Sequence[Any]:
    """Decode each file as `decode` does. With `errors="return"`, a bad file's place holds its DecodeError.

    `regions` is one region for all files, or one for each, where None is the whole image. So is `tables`.
    `regions` may also be a function that gives them, from an array of each file's (height, width).
    """
    validation.one_of("errors", errors, ("raise", "return"))
    device, files = ib.device(device), arguments.as_list(files, "decode_batch")
    reduce, spec = arguments.as_reduce(reduce), arguments.as_spec(tables, len(files))
    containers = arguments.as_container_options(frame, stored, rescale, display)
    batch = parse_headers(
        with_options(files, storage_options),
        device,
        limits,
        reduce,
        regions,
        layers,
        color,
        partial,
        spec=spec,
        numbered=True,
        containers=containers,
        in_groups=True,
    )
    return DecodedGroups([decode_images(group, errors) for group in batch.groups()])


@releases_on_oom
def decode_tensor(
    files: Iterable[Input],
    device: str = "cpu",
    dtype: Any = "float32",
    layout: Literal["NCHW", "NHWC"] = "NCHW",
    size: int | tuple[int, int] | None = None,
    regions: Regions = None,
    flips: Any = None,
    channels: int | None = None,
    scale: Any = None,
    mean: Any = None,
    std: Any = None,
    *,
    turns: Any = None,
    fill: Any = None,
    orient: Any = False,
    errors: Errors = "raise",
    filter: Filter = "bilinear",
    reduce: int | Literal["auto"] = 0,
    layers: int | None = None,
    color: Color = None,
    partial: bool = False,
    tables: Tables = None,
    frame: int | None = None,
    stored: bool = False,
    rescale: bool = False,
    display: bool = False,
    out: Any = None,
    limits: Limits = DEFAULT_LIMITS,
    storage_options: StorageOptions = None,
) -> Any:
    """Decode a batch to one tensor, with each image cropped, resized to `size`, flipped and normalised.

    A value is (sample * scale - mean) / std. `flips` has a bool for each file, left to right, or a pair
    (vertical, horizontal). `reduce="auto"` starts from the lowest resolution that is no smaller than `size`.
    `scale="depth"` maps the whole range of each file's samples, signed or not, to the range from 0 to 1, or
    to the whole range of an integer `dtype`. With `errors="return"` it returns the tensor, in which a bad
    file is all zeros, and a list with a DecodeError or None for each file.

    `orient=True` first sets each image upright by its Exif orientation; for masks, pass the orientations of
    their images. With `fill`, a region may reach outside the image, where the samples have that value.
    `turns` gives each file's quarter turns, anticlockwise, which come before its flips.

    `filter="nearest"` resizes without blending, as masks need. The indices of a palette, which `stored`
    gives, are always resized so, and `scale="depth"` leaves them as they are.
    """
    validation.one_of("errors", errors, ("raise", "return"))
    validation.one_of("layout", layout, ("NCHW", "NHWC"))
    is_nearest = arguments.is_nearest(filter, reduce)
    device, files = ib.device(device), arguments.as_list(files, "decode_tensor")
    dtype, size = arguments.as_dtype(dtype), arguments.as_size(size)
    levels, pads = AUTO_REDUCE if reduce == "auto" else arguments.as_reduce(reduce), fill is not None
    framing = load(".pixels.framing").Framing(len(files), regions, flips, turns, orient, pads, levels, size)
    if mean is not None and scale is None:
        raise ValueError("mean needs an explicit scale: 1 / 255 if it is a fraction of an 8-bit sample, or 1")
    if reduce == "auto" and size is None:
        raise ValueError('reduce="auto" needs a size')
    if dtype is ib.bf16 and out is None and features_of(device).host_memory:
        raise ValueError("NumPy has no bfloat16: pass a torch tensor as out")
    channels = None if channels is None else validation.at_least("channels", channels, 1)
    tensor = load(".pixels.tensor")
    spec = tensor.TensorSpec(dtype, layout == "NHWC", size, channels, is_nearest, scale, mean, std, fill)
    batch = parse_headers(
        with_options(files, storage_options),
        device,
        limits,
        levels,
        regions if framing.is_plain else None,
        layers,
        color,
        partial,
        spec=arguments.as_spec(tables, len(files)),
        min_size=framing.least_size,
        select=None if framing.is_plain else framing.select,
        selects_whole=not framing.crops,
        numbered=True,
        containers=arguments.as_container_options(frame, stored, rescale, display),
        in_groups=True,
    )
    if out is None:
        out = functools.partial(ib.empty, dtype=dtype, device=device)
    out, found = tensor.decode_to_tensor(batch, spec, framing, out, errors)
    return out if errors == "raise" else (out, found)


def _decode_one(batch: Batch) -> Any:
    """Decode a batch of one file. The result's array is created while the device is still at work."""
    shape, result = batch.shapes[0], [None]

    def deliver(_: object, pixels: ib.Array, starts: ib.Array) -> None:
        result[0] = array_at(pixels, int(starts[0]), shape_of(shape), dtype_of(shape))

    decode_files(batch, deliver, keeps_pixels=True)
    batch.job.raise_first_error()
    return result[0]
