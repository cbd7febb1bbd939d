"""The JPEG 2000 codec (ITU-T T.800), with the HT block coder (T.814). Bare section numbers are T.800's."""
