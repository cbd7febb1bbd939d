"""The code that all codecs share: the registry, batches, the chunk scheduler and staging buffers."""
