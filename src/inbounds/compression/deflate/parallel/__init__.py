"""The GPU's decoder. A thread block decodes one stream, or one segment of a long one."""
