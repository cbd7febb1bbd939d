"""The tiles and strips that TIFF stores as plain bytes: as they are, or compressed without loss."""
