"""Sphinx builds these pages into a site, with an API reference from the docstrings."""

from importlib.metadata import version as installed

project, release = "inbounds", installed("inbounds")
extensions = ["myst_parser", "sphinx.ext.autodoc"]
html_theme, html_show_copyright = "furo", False
myst_heading_anchors = 3

default_role = "code"  # Docstrings quote code in single backticks, as Markdown does.
autodoc_default_options = {"members": True, "undoc-members": True}
autodoc_mock_imports = ["jax", "torch"]
autodoc_preserve_defaults = True
maximum_signature_line_length = 100
toc_object_entries_show_parents = "hide"
add_module_names = False
