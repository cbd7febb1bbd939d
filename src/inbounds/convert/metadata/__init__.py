"""What `encode` and `decode` carry from a source to its output, besides the samples."""
