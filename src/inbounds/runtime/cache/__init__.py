"""The compile cache: what a compile depended on, the keys that follow from that, and the files on disk."""
