"""Rewords messages, whose advice names keyword arguments, for the command and the log."""

import re


def with_flags(message: str) -> str:
    """Return a message in which advice such as force=True has become --force."""
    return re.sub(r" (force|slides|decompress)=True\b", r" --\1", message)
