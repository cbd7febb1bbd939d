"""Tells URLs from local paths, and keeps their secrets out of messages. It imports no network library."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self, TypeAlias
from urllib.parse import unquote

StorageOptions: TypeAlias = Mapping[str, Any] | None
"""The arguments of an fsspec file system, such as credentials or headers."""

HTTP_PREFIXES = "http://", "https://"

_SCHEME = r"[a-z][a-z\d+._-]+"
_URL = re.compile(rf"(?:{_SCHEME}::)*{_SCHEME}://", re.IGNORECASE)
# The first form is a password in which a delimiter should have been escaped: what follows ":" is no port.
_USER = re.compile(r"(?<=://)(?:[^/?#:\[]*:(?!\d*(?:[/?#:]|$))[^@]*@(?:[^/?#]*@)?|[^/?#]*@)")
_HTTP = re.compile(rf"(?:{_SCHEME}::)*https?://", re.IGNORECASE)
_URL_AS_PATH = re.compile(rf"/vsi[a-z\d_]+[/?]|\s*(?:{_SCHEME}::)*{_SCHEME}:/", re.IGNORECASE)
_USER_IN_PATH = re.compile(r"(:/+)[^/]*@")
_QUERY = re.compile(r"[?#].*", re.DOTALL)
_NEXT_LINK = re.compile("::")
_QUERY_IN_TEXT = re.compile(r"\?[^\s'\"]*=[^\s'\"]*")
_HIDDEN = "***"
_MIN_SECRET = 4  # A shorter value, such as a version number, would match all over a message.


def is_url(given: object) -> bool:
    """Return whether this is a string that starts with "scheme://", or with a chain such as "a::b://"."""
    return isinstance(given, str) and "://" in given and _URL.match(given) is not None


def is_http(url: str) -> bool:
    """Return whether a URL's own path is on an HTTP server, perhaps behind a cache."""
    return _HTTP.match(url) is not None


def resembles_url(path: str) -> bool:
    """Return whether a local path is a URL after a space, in GDAL's notation or spoilt by `pathlib`."""
    return _URL_AS_PATH.match(path) is not None


def has_url(items: Iterable[Any]) -> bool:
    """Return whether any item of a collection is a URL. It runs no Python for each of many local paths."""
    try:
        return "://" in "\0".join(items) and any(map(is_url, items))
    except TypeError:
        return any(map(is_url, filter(str.__instancecheck__, items)))


def redact(url: str) -> str:
    """Return a URL, or a path that resembles one, without its user, password, query and fragment."""
    if is_url(url):
        return _QUERY.sub("", _USER.sub("", url))
    return _QUERY.sub("", _USER_IN_PATH.sub(r"\1", url)) if resembles_url(url) else url


def scrub(text: str, url: str, options: StorageOptions = None) -> str:
    """Remove from a library's message the secrets of a URL and its options, and those of any other URL."""
    text = _QUERY_IN_TEXT.sub("", _USER.sub("", text.replace(url, redact(url))))
    private = [*_USER.findall(url), *_QUERY.findall(url)]
    secrets = [part for each in private for part in re.split(r"(?:^\?|&)[^=&]*=|[:@?#&]", each)]
    secrets += [word for value in _strings(options) for word in (value, *value.split())]
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _MIN_SECRET:
            text = text.replace(secret, _HIDDEN).replace(repr(secret)[1:-1], _HIDDEN)
    return text


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, bytes | bytearray):
        yield from (value.decode("latin-1"), repr(bytes(value))[2:-1])
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(item)


class Storage:
    """The `storage_options` of one call, with the file systems that its URLs share, such as an archive."""

    def __init__(self, options: StorageOptions = None) -> None:
        if not isinstance(options, Mapping | None):
            raise TypeError(f"storage_options must be a dict, not {type(options).__name__}")
        self.options = dict(options or {})
        self.file_systems: dict[Any, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Storage, (self.options,)


class Url(str):
    """A URL that carries its `storage_options` wherever a path may go. Its `repr` shows no secret."""

    storage: Storage

    def __new__(cls, url: str, storage: Storage) -> Self:
        self = super().__new__(cls, url)
        self.storage = storage
        return self

    def __repr__(self) -> str:
        return repr(redact(str(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Url, (str(self), self.storage)


def as_url(url: str, options: StorageOptions = None) -> Url:
    """Give a URL these options. Without any, a `Url` keeps its own."""
    return url if isinstance(url, Url) and options is None else Url(url, Storage(options))


def with_options(items: Any, options: StorageOptions = None) -> Any:
    """Give some options to the URLs in a list of inputs. Without any, this costs nothing."""
    return items if options is None else as_urls(items, options)


def as_urls(items: Any, options: StorageOptions = None) -> Any:
    """Apply `as_url` to the URLs in a list of inputs, which then share their file systems."""
    storage, done = Storage(options), Url if options is None else ()
    if not (isinstance(items, list) and has_url(items)):
        return items
    return [Url(item, storage) if is_url(item) and not isinstance(item, done) else item for item in items]


def split_url(url: str) -> tuple[str, str]:
    """Cut a URL at the end of its own path, before any query or the location of its archive."""
    found = (_QUERY if is_http(url) else _NEXT_LINK).search(url, url.index("://"))
    return (url[: found.start()], url[found.start() :]) if found else (url, "")


def own_path(name: str) -> str:
    """Return the part of a URL that ends with the file's name, or a local path as it is."""
    return split_url(name)[0] if is_url(name) else name


def file_name(url: str) -> str:
    """Return the last part of a URL's own path, without any escapes. It never names a folder."""
    path = own_path(redact(url))
    return os.path.basename(unquote(path).replace("\0", "") if is_http(url) else path)


def is_public(url: Url) -> bool:
    """Return whether anyone who can reach its server may read the file."""
    return url.lower().startswith(HTTP_PREFIXES) and redact(url) == url and not url.storage.options


def folder_of(path: str) -> str:
    """Return the folder that holds a file, for a local path or a `Url`."""
    if not isinstance(path, Url):
        return os.path.dirname(path) or os.curdir
    own, rest = split_url(path)
    return Url(own[: own.rindex("/") + 1] + rest, path.storage)
