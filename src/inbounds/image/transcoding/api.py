"""The public functions that transcode files to HTJ2K.

Each codec's row in the registry may name a transcoder, `function(decoder, members, options, files)`. It gets
a decoder that has parsed the headers with `planar` and `to_rewrite`, and the indices of its sound files. For
each, it puts the HTJ2K file at that index of the list `files`, or records an error in the decoder's job.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any, Literal

import inbounds as ib
from inbounds.batching import validation
from inbounds.batching.errors import DecodeError
from inbounds.batching.lazy_import import load
from inbounds.batching.limits import DEFAULT_LIMITS, Limits
from inbounds.batching.oom import halve_on_oom, releases_on_oom
from inbounds.batching.streams import Streams
from inbounds.batching.validation import Errors
from inbounds.image.codecs.jpeg2000.encoder.options import Jpeg2000EncodeOptions, as_jpeg2000_options
from inbounds.image.core import arguments
from inbounds.image.core.arguments import Tables
from inbounds.image.core.batch import parse_headers
from inbounds.image.core.decoder import Decoder
from inbounds.image.io.inputs import Input
from inbounds.image.io.urls import StorageOptions, with_options

_OPTIONS = ("step", "levels", "tile", "block", "precincts", "progression", "tlm", "plt", "container")


def transcode(
    data: Input,
    format: Literal["htj2k"],
    device: str = "cpu",
    *,
    tables: Tables = None,
    limits: Limits = DEFAULT_LIMITS,
    storage_options: StorageOptions = None,
    **options: Any,
) -> bytes:
    """Transcode a JPEG 2000 Part 1, JPEG or JPEG-LS file to an HTJ2K file with the same pixels and metadata.

    The options are some of `encode`'s, and shape what is made of JPEG and JPEG-LS; `step` makes that lossy.
    A Part 1 file keeps its own structure and container, and takes only `tlm` and `plt`.
    """
    sources = with_options([data], storage_options)
    file: bytes = _transcode(sources, device, "raise", tables, limits, _as_options(format, options), False)[0]
    return file


def transcode_batch(
    files: Iterable[Input],
    format: Literal["htj2k"],
    device: str = "cpu",
    errors: Errors = "raise",
    *,
    tables: Tables = None,
    limits: Limits = DEFAULT_LIMITS,
    storage_options: StorageOptions = None,
    **options: Any,
) -> list[Any]:
    """Transcode each file as `transcode` does. With `errors="return"`, a bad one gives its DecodeError."""
    validation.one_of("errors", errors, ("raise", "return"))
    sources = with_options(arguments.as_list(files, "transcode_batch"), storage_options)
    return _transcode(sources, device, errors, tables, limits, _as_options(format, options), True)


def _as_options(format: str, given: dict[str, Any]) -> Jpeg2000EncodeOptions:
    validation.one_of("format", format, ("htj2k",))
    given = {name: value for name, value in given.items() if value is not None}
    if unknown := sorted(given.keys() - _OPTIONS):
        raise TypeError(f"transcoding has no option `{unknown[0]}`; it has {', '.join(_OPTIONS)}")
    return as_jpeg2000_options({"container": "file", **given}, is_ht=True)


@releases_on_oom
def _transcode(
    sources: Streams,
    device: str,
    errors: Errors,
    tables: Tables,
    limits: Limits,
    options: Jpeg2000EncodeOptions,
    numbered: bool,
) -> list[Any]:
    device, spec = ib.device(device), arguments.as_spec(tables, len(sources))
    batch = parse_headers(sources, device, limits, spec=spec, planar=True, numbered=numbered, to_rewrite=True)
    files: list[Any] = [b""] * len(sources)
    for number, decoder in enumerate(batch.decoders):
        if errors == "raise":
            batch.job.raise_first_error()
        (members,) = ((batch.owners == number) & (batch.error_codes == 0)).nonzero()
        halve_on_oom(len(members), partial(_transcode_part, decoder, members, options, files))
    if errors == "raise":
        batch.job.raise_first_error()
    for index in batch.error_codes.nonzero()[0].tolist():
        files[index] = batch.job.error(index)
    return files


def _transcode_part(
    decoder: Decoder, members: ib.Array, options: Jpeg2000EncodeOptions, files: list[Any], part: slice
) -> None:
    members, error_codes = members[part], decoder.job.error_codes
    # An attempt that ran out of memory may have found bad files.
    members = members[error_codes[members] == 0]
    if decoder.codec.transcoder:
        load(decoder.codec.transcoder)(decoder, members, options, files)
    else:
        cause = f"a {decoder.codec.title} file cannot be transcoded; decode it and encode its pixels"
        for index in members.tolist():
            decoder.job.fail(index, DecodeError("unsupported", cause, 0))
