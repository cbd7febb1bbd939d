"""The JPEG codec (ITU-T T.81). Section numbers such as B.2.2 are those of T.81."""
