"""Says why a page cannot be decoded."""

from typing import Any

from inbounds.image.containers.tiff.samples import CCITT, SampleFormat, sample_dtype
from inbounds.image.core import registry

_FLOATING_POINT = 3


def refusal_of(page: Any, codec: registry.Codec | None, samples: SampleFormat) -> str | None:
    """The reason why a page cannot be read, if there is one."""
    if codec is None:
        known = [each for each in registry.CODECS if each.tiff_compressions and each.name != "uncompressed"]
        name = getattr(page.compression, "name", page.compression)
        return f"its compression is {name}, not {registry.list_titles(known)}"
    if page.jpegheader:
        return "it is a Hamamatsu NDPI image, which is one JPEG stream and has no tiles"
    if page.parent.is_lsm and page.parent.filehandle.size >> 32:
        return "it is a Zeiss LSM file of over 4 GiB, whose offsets have lost their top bits"
    if page.is_tiled and page.tiledepth > 1 and codec.signatures:
        return f"its tiles hold several pages (TileDepth), which is not read in {codec.title}"
    return _sample_refusal(page, codec, samples) or _predictor_refusal(page, codec, samples)


def _sample_refusal(page: Any, codec: registry.Codec, samples: SampleFormat) -> str | None:
    dtype, bits = samples.dtype, page.bitspersample
    if not isinstance(bits, int):
        return f"its samples differ in their bits, which are {bits!s:.60}"
    if sample_dtype(page) is None:
        return (
            f"its samples have no type that is read: {bits} bits and SampleFormat {page.sampleformat!s:.60}"
        )
    if (dtype.kind == "f" and not codec.has_floats) or (codec.signatures and dtype.itemsize > 4):
        return f"its samples are {dtype.name}, not integers of up to 32 bits"
    if page.compression in CCITT and (bits != 1 or (samples.per_pixel > 1 and not samples.is_planar)):
        return f"its pixels have more than the one bit that {codec.title} holds"
    if samples.unit != (1, 1) and (samples.per_pixel != 3 or dtype.kind == "f"):
        return "its chroma is subsampled, but its pixels are not three integers"
    if not (codec.signatures or codec.unpacks_samples):
        if samples.packing:
            return f"its {bits}-bit samples are packed or subsampled, which is not read in {codec.title}"
        if page.fillorder != 1:
            return f"the bits of its bytes are reversed (FillOrder), which is not read in {codec.title}"
    return None


def _predictor_refusal(page: Any, codec: registry.Codec, samples: SampleFormat) -> str | None:
    if (predictor := page.predictor) == 1:
        return None
    is_float = samples.dtype.kind == "f"
    fits = is_float if predictor == _FLOATING_POINT else not (is_float and samples.packing)
    if predictor in codec.tiff_predictors and fits and samples.unit == (1, 1):
        return None
    name = getattr(predictor, "name", predictor)
    return f"it has a predictor, {name}, which is not undone for such samples"
