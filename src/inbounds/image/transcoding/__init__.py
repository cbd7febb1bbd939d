"""Transcoding: the only code that knows two codecs."""
