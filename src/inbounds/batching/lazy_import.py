"""Imports modules on their first use, so that a process that only decodes one format starts sooner."""

import concurrent.futures.thread  # noqa: F401
import functools
import importlib
import logging  # noqa: F401
import os
import threading
from typing import Any

# A child that was forked in the middle of an import would wait for it for ever, so a fork waits for this
# lock. A fork takes the latest registered lock first. The lazy imports need the locks of
# `concurrent.futures.thread` and `logging`, so those two modules must register theirs before this one.
_importing = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_importing.acquire, after_in_parent=_importing.release, after_in_child=_importing.release
    )


@functools.cache
def load(name: str, package: str = "inbounds.image") -> Any:
    """Import "module" or "module:attribute". A name that starts with a dot is within `package`."""
    module_name, _, attribute = name.partition(":")
    with _importing:
        module = importlib.import_module(module_name, package)
    return getattr(module, attribute) if attribute else module
