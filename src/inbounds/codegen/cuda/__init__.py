"""The NVIDIA GPU target."""
