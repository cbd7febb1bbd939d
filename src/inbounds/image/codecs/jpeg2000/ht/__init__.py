"""The HT block decoder (T.814 clause 7): the cleanup pass, and the SigProp and MagRef passes."""
