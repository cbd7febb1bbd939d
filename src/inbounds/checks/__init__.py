"""Analyses of a kernel's IR: what it touches, what is uniform, and where its checks go."""
