"""The CUDA driver, its memory and its streams. Nothing here runs until a GPU is asked for."""
