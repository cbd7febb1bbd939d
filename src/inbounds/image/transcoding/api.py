"""The public functions that make HTJ2K files of others."""

from collections.abc import Iterable
from functools import partial
from typing import Any, Literal

import inbounds as ib
from inbounds.image.codecs.jpeg.decoder import JpegDecoder
from inbounds.image.codecs.jpeg2000.decoder import Jpeg2000Decoder
from inbounds.image.codecs.jpeg2000.descriptors import HT_BLOCKS
from inbounds.image.codecs.jpeg2000.encoder.options import Jpeg2000EncodeOptions, as_jpeg2000_options
from inbounds.image.codecs.jpeg2000.encoder.recoding import recode
from inbounds.image.codecs.jpeg2000.launch_config import config_for
from inbounds.image.core import arguments
from inbounds.image.core.arguments import Errors, Tables
from inbounds.image.core.batch import parse_headers
from inbounds.image.core.decoder import Decoder
from inbounds.image.core.oom import halve_on_oom, releases_on_oom
from inbounds.image.core.turns import run_tasks
from inbounds.image.io.inputs import Input
from inbounds.image.limits import DEFAULT_LIMITS, Limits
from inbounds.image.transcoding.from_jpeg import transcode_jpegs
from inbounds.image.transcoding.part1_metadata import keep_chroma, keep_trailing_data

_OPTIONS = ("step", "levels", "tile", "block", "precincts", "progression", "tlm", "plt", "container")


def transcode(
    data: Input,
    format: Literal["htj2k"],
    device: str = "cpu",
    *,
    tables: Tables = None,
    limits: Limits = DEFAULT_LIMITS,
    **options: Any,
) -> bytes:
    """A JPEG 2000 Part 1 or JPEG file as an HTJ2K file that decodes to the same pixels, with its metadata.

    The options are some of `encode`'s, and shape what is made of a JPEG file; `step` makes that lossy.
    A Part 1 file keeps its own structure and container, and takes only `tlm` and `plt`.
    """
    file: bytes = _transcode([data], device, "raise", tables, limits, _checked(format, options), False)[0]
    return file


def transcode_batch(
    files: Iterable[Input],
    format: Literal["htj2k"],
    device: str = "cpu",
    errors: Errors = "raise",
    *,
    tables: Tables = None,
    limits: Limits = DEFAULT_LIMITS,
    **options: Any,
) -> list[Any]:
    """What `transcode` gives for each file. With `errors="return"`, a bad one gives its DecodeError."""
    arguments.one_of("errors", errors, ("raise", "return"))
    sources = arguments.as_list(files, "transcode_batch")
    return _transcode(sources, device, errors, tables, limits, _checked(format, options), True)


def _checked(format: str, given: dict[str, Any]) -> Jpeg2000EncodeOptions:
    arguments.one_of("format", format, ("htj2k",))
    given = {name: value for name, value in given.items() if value is not None}
    if unknown := sorted(given.keys() - _OPTIONS):
        raise TypeError(f"transcoding has no option `{unknown[0]}`; it has {', '.join(_OPTIONS)}")
    return as_jpeg2000_options({"container": "file", **given}, is_ht=True)


@releases_on_oom
def _transcode(
    sources: list[Input],
    device: str,
    errors: Errors,
    tables: Tables,
    limits: Limits,
    options: Jpeg2000EncodeOptions,
    numbered: bool,
) -> list[Any]:
    device = ib.device(device)
    batch = parse_headers(
        sources, device, limits, tables=tables, planar=True, numbered=numbered, to_rewrite=True
    )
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
    device, members = decoder.job.device, members[part]
    # A try that ran out of memory may have found bad files.
    members = members[decoder.job.error_codes[members] == 0]
    if isinstance(decoder, JpegDecoder):
        run_tasks(
            transcode_jpegs(decoder, members, options, files), device, config_for(device).encoder_chunks
        )
    else:
        assert isinstance(decoder, Jpeg2000Decoder)
        run_tasks(recode(decoder, members, options, files), device, decoder.chunks_in_flight)
        is_recoded = decoder.header_infos["variants"][members] & HT_BLOCKS == 0
        members = members[is_recoded & (decoder.job.error_codes[members] == 0)]
        keep_trailing_data(decoder, members, files)
        keep_chroma(decoder, members, files)
