"""`read`, which checks its arguments and finds the array's store and metadata."""

import contextlib
import errno
import math
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.storage import FsspecStore, LocalStore

import inbounds as ib
from inbounds.batching.errors import DecodeError
from inbounds.batching.lazy_import import load
from inbounds.batching.limits import DEFAULT_LIMITS, Limits
from inbounds.batching.oom import releases_on_oom
from inbounds.image.io.urls import StorageOptions, as_url, is_url
from inbounds.plugins.zarr.async_objects import ZarrStore
from inbounds.plugins.zarr.layout import Layout
from inbounds.plugins.zarr.metadata import Metadata, from_document, from_zarr
from inbounds.plugins.zarr.objects import DOCUMENTS, LocalFolder, Store
from inbounds.plugins.zarr.output import Output
from inbounds.plugins.zarr.reading import Reader
from inbounds.plugins.zarr.selection import Selection
from inbounds.plugins.zarr.zip_objects import ZipFolder

_MAX_DOCUMENT_BYTES = 256 << 20


@releases_on_oom
def read(
    array: Any,
    selection: Any = ...,
    device: str = "cpu",
    *,
    storage_options: StorageOptions = None,
    limits: Limits | None = None,
) -> Any:
    """Return `array[selection]` as a contiguous array on the device, in native byte order.

    `array` is a `zarr.Array`, or the path or URL of one, and `storage_options` go with a URL. `selection` is
    made of integers, slices, `...` and `None`, as in NumPy. `limits` bound the result and each chunk. Without
    them the default limits bound each chunk, and the result may be as large as the device's memory.
    """
    if not isinstance(limits, Limits | None):
        raise TypeError(f"limits must be an image.Limits or None, not {type(limits).__name__}")
    device = ib.device(device)
    with contextlib.closing(_store_of(array, storage_options)) as store:
        return _read(store, array, selection, device, limits)


def _read(store: Store, array: Any, selection: Any, device: str, limits: Limits | None) -> Any:
    chunk_limits = limits or DEFAULT_LIMITS
    try:
        metadata = from_zarr(array) if isinstance(array, zarr.Array) else _read_metadata(store)
        layout = Layout(metadata, chunk_limits.decoded_bytes)
        selected = Selection(selection, metadata.shape)
        _check_size(size := math.prod(selected.shape) * layout.dtype.itemsize, limits, device)
    except DecodeError as error:
        raise DecodeError(error.kind, error.cause, None, store.name) from None
    output = Output(selected.shape, layout, metadata.fill_value, device)
    if size:
        (reader := Reader(store, metadata, layout, selected, output, chunk_limits)).run()
        if metadata.may_be_nested and "." in metadata.key_format and not reader.has_found_chunks:
            nested = metadata._replace(key_format=metadata.key_format.replace(".", "/"))
            Reader(store, nested, layout, selected, output, chunk_limits).run()
    return output.array


def _store_of(array: Any, options: StorageOptions) -> Store:
    if is_url(array):
        return _url_store(array, options)
    if not isinstance(array, zarr.Array | str | os.PathLike):
        raise TypeError(f"array must be a zarr.Array, a path or a URL, not {type(array).__name__}")
    if not isinstance(array, zarr.Array):
        return _local_store(os.fsdecode(array) or ".")
    if options:
        raise ValueError("storage_options go with a URL; an open array's store has its own")
    store, path = array.store_path.store, array.store_path.path
    if type(store) is LocalStore:
        return LocalFolder(os.fspath(store.root / path))
    is_http = type(store) is FsspecStore and "http" in store.fs.protocol
    if is_http and not issubclass(PermissionError, store.allowed_exceptions):
        # fsspec's own reads do not notice a server that ignores ranges, or a file that has changed.
        root, mark, query = store.path.partition("?")
        return _url_store(f"{root.rstrip('/')}/{path}{mark}{query}", store.fs.storage_options)
    return ZarrStore(array.store_path)


def _local_store(path: str) -> Store:
    """A path may lead into a ZIP file."""
    if not os.path.isdir(path):
        for archive in (whole := Path(path)), *whole.parents:
            if archive.is_file() and zipfile.is_zipfile(archive):
                return ZipFolder(archive, whole.relative_to(archive).parts)
    return LocalFolder(path)


def _url_store(url: str, options: StorageOptions) -> Store:
    store: Store = load(".url_objects:UrlStore", __package__)(as_url(url, options))
    return store


def _read_metadata(store: Store) -> Metadata:
    refusal = None
    for key in DOCUMENTS:
        try:
            found = store.objects([key]).read_whole(np.array([0]), _MAX_DOCUMENT_BYTES, "cpu")
        except PermissionError as error:  # A bucket that may not be listed refuses a missing key too.
            refusal = refusal or error
            continue
        for text in found.ranges:
            if key == ".zgroup" or (metadata := from_document(bytes(text))) is None:
                cause = f"this is a zarr group; give the path of one of its arrays{_listing(store)}"
                raise DecodeError("request", cause, None)
            return metadata
    cause = f"There is no zarr array, as zarr.json and .zarray are missing{_listing(store)}"
    raise refusal or FileNotFoundError(errno.ENOENT, cause, store.name)


def _listing(store: Store) -> str:
    return f" (it holds {sorted(children)!r:.400})" if (children := store.children()) else ""


def _check_size(size: int, limits: Limits | None, device: str) -> None:
    most = limits.decoded_bytes if limits else ib.device_info(device).memory
    if size > most:
        bound = f"the limit is {most:,} decoded bytes" if limits else f"{device} has {most:,} bytes of memory"
        raise DecodeError("unsupported", f"the selection has {size:,} bytes: {bound}", None)
