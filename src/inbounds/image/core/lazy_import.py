"""Imports that wait for their first use, so that a process that only decodes one format starts sooner."""

import concurrent.futures.thread  # noqa: F401
import functools
import importlib
import logging  # noqa: F401
import os
import threading
from typing import Any

# A child that was forked in the middle of an import would wait for it for ever. A fork takes the latest
# registered lock first, so the two modules above, whose locks these imports need, must register before this.
_importing = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_importing.acquire, after_in_parent=_importing.release, after_in_child=_importing.release
    )


@functools.cache
def load(module: str) -> Any:
    """A name that starts with a dot is within `inbounds.image`."""
    with _importing:
        return importlib.import_module(module, "inbounds.image")
