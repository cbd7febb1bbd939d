"""Plug-ins for other libraries. A library is imported only by its own plug-in's modules."""
