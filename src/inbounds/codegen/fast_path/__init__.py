"""The native code of the launch fast path, which launches a kernel again without its Python checks.

The runtime compiles these functions and calls them as CPython builtins.
"""
