"""Reads files at URLs through fsspec. Nothing imports this package until a URL is given."""

from inbounds.image.core.extras import require

require("remote", "reading a URL")
