"""The CUDA back end. Nothing here loads the driver until a GPU is asked for."""
