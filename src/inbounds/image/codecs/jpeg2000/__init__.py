"""JPEG 2000 (ITU-T T.800) with the HT block coder (T.814). Section numbers such as B.5 are T.800's."""
