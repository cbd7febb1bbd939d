"""The CPU back end: native kernels on a pool of worker threads."""
