"""The native CPU target."""
