"""The code generator for Vulkan, which writes SPIR-V. `kernel.lower` is its entry point."""
