"""The colour rule: whether a stream's components are YCbCr, from its own evidence and its container's label.

Every reader decides by `is_ycbcr`. The header kernels call it for each file, and it also runs as Python.
"""

import enum

import inbounds as ib


class ColorEvidence(enum.IntEnum):
    """What a stream shows of its first three components. Its evidence is the sum of the bits that hold."""

    TRANSFORMED = 1
    """A JPEG 2000 codestream has a colour transform, which decoding undoes."""
    SUBSAMPLED = 2
    """The second and third components are sampled less finely than the first."""
    DECLARED_YCBCR = 4
    """A colr box says sYCC or YCCK."""
    MARKED_YCBCR = 8
    """An Adobe segment says YCbCr or YCCK."""
    MARKED_RGB = 16
    """An Adobe segment says that there is no transform, or the JPH file was made from such a JPEG file."""
    NAMED_RGB = 32
    """The component identifiers are R, G and B."""
    JFIF = 64
    """The stream has a JFIF segment."""
    USUALLY_YCBCR = 128
    """The stream is lossy JPEG with three components, which is YCbCr if nothing says otherwise."""
    JPEG_INKS = 256
    """The stream has four or more components and is JPEG, or was transcoded from JPEG.

    Like Pillow, we take every such stream for CMYK with Adobe's polarity. Only `ImageInfo` has this bit.
    """


class ColorLabel(enum.IntEnum):
    """What a container says of the components of the streams in it."""

    NONE = 0
    RGB = 1
    YCBCR = 2
    """`RGB` and `YCBCR` are DICOM's labels, which often describe the pixels before they were compressed."""
    TIFF_AS_CODED = 3
    """TIFF says RGB, or bands that are not colour. Its label outranks JPEG's markers, as in libtiff."""
    TIFF_YCBCR = 4


@ib.function
def is_ycbcr(evidence: int, label: int) -> bool:
    """Return whether the first three components are YCbCr once decoded. The first test that holds decides."""
    if evidence & ColorEvidence.TRANSFORMED:
        return False
    if evidence & ColorEvidence.DECLARED_YCBCR:
        return True
    is_labelled = label in (ColorLabel.YCBCR, ColorLabel.TIFF_YCBCR)
    # Writers leave a JFIF segment on lossless RGB, so there it counts only in a file that has no label.
    has_jfif = evidence & ColorEvidence.JFIF != 0 and (
        evidence & ColorEvidence.USUALLY_YCBCR != 0 or label == ColorLabel.NONE
    )
    says_ycbcr = has_jfif or evidence & ColorEvidence.MARKED_YCBCR != 0
    says_rgb = not says_ycbcr and evidence & (ColorEvidence.MARKED_RGB | ColorEvidence.NAMED_RGB) != 0
    if evidence & ColorEvidence.SUBSAMPLED:
        return is_labelled or not says_rgb
    if label == ColorLabel.TIFF_AS_CODED or (
        label in (ColorLabel.RGB, ColorLabel.YCBCR) and evidence & ColorEvidence.NAMED_RGB
    ):
        return False
    if says_ycbcr or says_rgb:
        return says_ycbcr
    return is_labelled or (label == ColorLabel.NONE and evidence & ColorEvidence.USUALLY_YCBCR != 0)


def dicom_label(photometric_interpretation: str) -> ColorLabel:
    """Return the label for a DICOM attribute.

    `YBR_RCT` and `YBR_ICT` only announce a colour transform, so without one the samples are RGB.
    """
    is_ybr = photometric_interpretation.startswith(("YBR_FULL", "YBR_PARTIAL"))
    return ColorLabel.YCBCR if is_ybr else ColorLabel.RGB
