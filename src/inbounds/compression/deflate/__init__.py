"""Deflate (RFC 1951), raw or framed as zlib (RFC 1950) or gzip (RFC 1952)."""
