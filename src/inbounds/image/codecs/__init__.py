"""One package for each compressed format. None imports another."""
