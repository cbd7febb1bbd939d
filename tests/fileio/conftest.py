"""These tests run the package through the commands that call it."""

from cli.conftest import cli  # noqa: F401
