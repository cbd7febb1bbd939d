"""The groups of transfer syntaxes that decide whether a file is converted."""

from pydicom import uid

LOSSY_JPEG = uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit
HTJ2K = uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K
UNCOMPRESSED = uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian
