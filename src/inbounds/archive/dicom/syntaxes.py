"""The groups of transfer syntaxes that decide whether a file is converted."""

from pydicom import uid

LOSSY_JPEG = tuple(f"1.2.840.10008.1.2.4.{number}" for number in range(50, 57))
HTJ2K = uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K
UNCOMPRESSED = uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian
