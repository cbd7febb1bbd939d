"""The JPEG-LS decoder (ITU-T T.87). Clause numbers in this package refer to that standard."""
