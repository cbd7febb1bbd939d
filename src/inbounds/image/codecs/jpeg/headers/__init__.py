"""The host's work: marker segments to flat tables."""
