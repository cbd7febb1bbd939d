"""Sends URLs as they are spelt, and keeps a server's credentials from the hosts that it redirects to."""

import re
import string
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from aiohttp import ClientRequest, ClientResponse
from yarl import URL

_ESCAPED = re.compile(r"(?:[\w.~:/?#\[\]@!$&'()*+,;=-]|%[\da-fA-F]{2})*", re.ASCII)
_PUBLIC_HEADERS = "accept", "accept-encoding", "range", "user-agent"


def is_escaped(url: str, options: Mapping[str, Any]) -> bool:
    """A URL that needs no escaping is sent as it is, since a signature covers its exact spelling."""
    return bool(options.get("encoded", _ESCAPED.fullmatch(url)))


def session_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Add to the options of fsspec's HTTP file system what keeps the spelling of a redirect's target."""
    return {**options, "client_kwargs": {"requote_redirect_url": False, **options.get("client_kwargs", {})}}


def request_options(url: URL, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments that a request for this URL needs, besides those in these options."""
    client = options.get("client_kwargs", {})
    given = [
        (name, value) for each in (client, options) for name, value in (each.get("headers") or {}).items()
    ]
    if auth := client.get("auth"):
        given.append(("Authorization", auth.encode()))
    private = tuple(each for each in given if each[0].lower() not in _PUBLIC_HEADERS)
    others = options.get("middlewares") or client.get("middlewares", ())
    return {"middlewares": (*others, _Guard(url.origin(), private))}


@dataclass(frozen=True)
class _Guard:
    """Sees each request of a chain of redirects. aiohttp would withhold only a few well-known headers."""

    origin: URL
    private: tuple[tuple[str, str], ...]

    async def __call__(
        self, request: ClientRequest, send: Callable[[ClientRequest], Awaitable[ClientResponse]]
    ) -> ClientResponse:
        # A server may leave spaces and letters beyond ASCII in the target of a redirect.
        request.url = URL(quote(str(request.url), string.punctuation, errors="surrogateescape"), encoded=True)
        url, own = request.url, self.origin
        if (url.scheme, url.host, url.port) != (own.scheme, own.host, own.port):
            for name, value in self.private:
                if request.headers.get(name) == value:  # Another value is from that host's cookies or .netrc.
                    del request.headers[name]
        return await send(request)
