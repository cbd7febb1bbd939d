"""Kernels with their checks taken out, to measure what the checks cost. The package has no such mode.

Run them only on arguments that the checked kernel has passed. Nothing compiled here may reach the cache, so
import this module before `inbounds`.
"""

import contextlib
import os
import sys
from collections.abc import Iterator
from unittest import mock

assert "inbounds" not in sys.modules
os.environ["INBOUNDS_CACHE"] = "0"


@contextlib.contextmanager
def stripped() -> Iterator[None]:
    """A kernel that is first launched in here has no check, and all the other optimisations."""
    from inbounds.checks import placement

    with mock.patch.object(placement, "placement_of", lambda *_: placement.Placement.PROVED):
        yield
