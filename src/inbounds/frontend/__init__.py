"""The front end: translates a kernel's Python source to IR, with a check before every access.

`translate` is the entry point. `statements` and `expressions` walk the syntax tree, `library` implements the
built-in functions and intrinsics, and `tiles` turns tile code into code for single threads.
"""
