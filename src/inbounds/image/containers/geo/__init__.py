"""Georeferencing: where an image lies on the Earth, from GeoTIFF's tags, GML and sidecar files."""
