"""`read`, which checks its arguments and finds the array's store and metadata."""

import errno
import math
import os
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
from inbounds.plugins.zarr.metadata import Metadata, from_document, from_zarr, group_error
from inbounds.plugins.zarr.objects import LocalFolder, Store
from inbounds.plugins.zarr.output import Output
from inbounds.plugins.zarr.reading import Reader
from inbounds.plugins.zarr.selection import Selection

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
    device, store = ib.device(device), _store_of(array, storage_options)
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
        Reader(store, metadata, layout, selected, output, chunk_limits).run()
    return output.array


def _store_of(array: Any, options: StorageOptions) -> Store:
    if is_url(array):
        return _url_store(array, options)
    if not isinstance(array, zarr.Array | str | os.PathLike):
        raise TypeError(f"array must be a zarr.Array, a path or a URL, not {type(array).__name__}")
    if not isinstance(array, zarr.Array):
        return LocalFolder(os.fsdecode(array) or ".")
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


def _url_store(url: str, options: StorageOptions) -> Store:
    store: Store = load(".url_objects:UrlStore", __package__)(as_url(url, options))
    return store


def _read_metadata(store: Store) -> Metadata:
    for key in "zarr.json", ".zarray", ".zgroup":
        for text in store.objects([key]).read_whole(np.array([0]), _MAX_DOCUMENT_BYTES, "cpu").ranges:
            if key == ".zgroup":
                raise group_error()
            return from_document(bytes(text))
    raise FileNotFoundError(
        errno.ENOENT, "There is no zarr array, as zarr.json and .zarray are missing", store.name
    )


def _check_size(size: int, limits: Limits | None, device: str) -> None:
    most = limits.decoded_bytes if limits else ib.device_info(device).memory
    if size > most:
        bound = f"the limit is {most:,} decoded bytes" if limits else f"{device} has {most:,} bytes of memory"
        raise DecodeError("unsupported", f"the selection has {size:,} bytes: {bound}", None)
