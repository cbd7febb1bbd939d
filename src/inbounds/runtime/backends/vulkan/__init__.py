"""The Vulkan back end. Only `backend.py` is imported with the package; it loads the rest on demand."""
