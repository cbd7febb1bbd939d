"""Carries TIFF text tags and PNG keywords through formats that have only comments.

Such a comment reads "TIFF Artist: Doe" or "PNG Title: Dawn". The format that it names restores it.
"""

import re


def label(format: str, key: str, text: bytes) -> bytes:
    return f"{format} {key}: ".encode() + text


def split_label(format: str, comment: bytes) -> tuple[str, bytes]:
    """Return a comment's key and text. If it is not labelled for this format, the key is empty."""
    match = re.match(rf"{format} ([^\0\n]+?): ".encode(), comment)
    return (match[1].decode(errors="replace"), comment[match.end() :]) if match else ("", comment)
