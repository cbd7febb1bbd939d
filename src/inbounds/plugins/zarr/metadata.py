"""An array's metadata in one form for both formats, from a `zarr.Array` or from a store's documents."""

import json
from typing import Any, NamedTuple

import numpy as np
import zarr
from zarr.core.metadata import ArrayV2Metadata, ArrayV3Metadata

from inbounds.batching.errors import DecodeError
from inbounds.plugins.zarr.selection import Shape

_PLAIN_BYTES = {"name": "bytes", "configuration": {"endian": "little"}}
_VARIABLE_TYPES = "string", "bytes", "variable_length_bytes", "|O"
"""zarr parses these data types only together with their codecs."""


class Codec(NamedTuple):
    """An entry in a list of codecs. Those of numcodecs have the same names in both formats."""

    name: str
    options: dict[str, Any]

    @staticmethod
    def parse_all(entries: Any) -> list["Codec"]:
        """Parse the codecs of format 3."""
        if not isinstance(entries, list | tuple) or not entries:
            raise invalid(f"the codecs are {entries!r:.200}")
        codecs = []
        for entry in entries:
            fields = entry if isinstance(entry, dict) else {"name": entry}
            name, options = fields.get("name"), fields.get("configuration", {})
            if not (isinstance(name, str) and isinstance(options, dict)):
                raise invalid(f"a codec is {entry!r:.200}")
            codecs.append(Codec(name.removeprefix("numcodecs."), options))
        return codecs


class Metadata(NamedTuple):
    shape: Shape
    chunks: Shape
    """The shape of what one key holds, which may be a shard."""
    dtype: np.dtype[Any]
    fill_value: Any
    order: str | None
    """The order "C" or "F" in format 2, and None in format 3."""
    codecs: list[Codec]
    key_format: str
    """The key of a chunk, with a pair of braces for each coordinate."""
    fills_missing: bool
    """zarr's setting `read_missing_chunks`. If false, a key that is missing is an error."""
    may_be_nested: bool = False
    """If true, keys may have slashes in place of dots. Format 2 at first left that to the store."""


def from_zarr(array: Any) -> Metadata:
    """Convert the metadata of an open array."""
    metadata = array.metadata
    if metadata.zarr_format == 3:
        found = _of_format_3(metadata, [codec.to_dict() for codec in metadata.codecs])
    else:
        codecs = [*(metadata.filters or ()), metadata.compressor]
        found = _of_format_2(metadata, [codec.get_config() for codec in codecs if codec is not None])
        found = found._replace(may_be_nested=True)  # zarr has put in a dot, if the document has no separator.
    return found._replace(fills_missing=getattr(array.config, "read_missing_chunks", True))


def from_document(text: bytes) -> Metadata | None:
    """Parse `zarr.json` or `.zarray`, and return None for a group.

    zarr is not shown the codecs, since it may have no classes for them.
    """
    try:
        document = json.loads(text)
        is_format_2 = document["zarr_format"] == 2
        if (name := document.get("dtype" if is_format_2 else "data_type")) in _VARIABLE_TYPES:
            raise unsupported(f"the data type {name}, which is not a number")
        if is_format_2:
            plain = ArrayV2Metadata.from_dict(document | {"filters": None, "compressor": None})
            codecs = [*(document.get("filters") or ()), document.get("compressor")]
            found = _of_format_2(plain, [codec for codec in codecs if codec is not None])
            return found._replace(may_be_nested=not document.get("dimension_separator"))
        if document["node_type"] == "group":
            return None
        return _of_format_3(
            ArrayV3Metadata.from_dict(document | {"codecs": [_PLAIN_BYTES]}), document["codecs"]
        )
    except (DecodeError, MemoryError):
        raise
    except Exception as error:  # zarr's parsers raise errors of many types.
        cause = f"zarr does not accept the metadata: {type(error).__name__}: {error!s:.300}"
        raise DecodeError("unsupported", cause, None) from None


def _of_format_2(metadata: Any, configurations: list[Any]) -> Metadata:
    entries = [{"name": options.get("id"), "configuration": options} for options in configurations]
    codecs = Codec.parse_all(entries) if entries else []
    return _converted(metadata, metadata.chunks, metadata.order, codecs)


def _of_format_3(metadata: Any, entries: Any) -> Metadata:
    if not hasattr(metadata.chunk_grid, "chunk_shape"):
        raise unsupported(f"the chunk grid {metadata.chunk_grid.to_dict()['name']!r}")
    if metadata.chunk_key_encoding.name not in ("default", "v2"):
        raise unsupported(f"the chunk key encoding {metadata.chunk_key_encoding.name!r}")
    if metadata.storage_transformers:
        raise unsupported(f"the storage transformers {metadata.storage_transformers!r:.200}")
    return _converted(metadata, metadata.chunk_grid.chunk_shape, None, Codec.parse_all(entries))


def _converted(metadata: Any, chunks: Shape, order: str | None, codecs: list[Codec]) -> Metadata:
    shape, dtype = tuple(map(int, metadata.shape)), metadata.dtype.to_native_dtype()
    fill_value = 0 if metadata.fill_value is None else metadata.fill_value
    key_format = metadata.encode_chunk_key(("{}",) * len(shape))
    fills_missing = zarr.config.get("array.read_missing_chunks", True)
    return Metadata(
        shape, tuple(map(int, chunks)), dtype, fill_value, order, codecs, key_format, fills_missing
    )


def unsupported(what: str) -> DecodeError:
    return DecodeError(
        "unsupported", f"inbounds does not read {what}; index the array with zarr itself", None
    )


def invalid(cause: str) -> DecodeError:
    return DecodeError("damaged", f"the metadata is not valid: {cause}", None)
