"""The compile cache: what a compile read, the keys that follow from that, and the files."""
