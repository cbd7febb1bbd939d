"""What a container tells the decoder about the streams in it."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from inbounds.image.core.photometric import ColorLabel


class StreamSpec(NamedTuple):
    """What is known about all the streams of a batch, apart from what they say themselves."""

    codec: str | None = None
    """The codec's name in the registry. It is required for a codec without signatures."""
    shapes: Any = None
    """(height, width, channels), once for all streams or as a row for each. A headerless codec needs it."""
    dtype: np.dtype[Any] | None = None
    """The type of the decoded samples, which may be a float. A headerless codec needs it."""
    label: ColorLabel = ColorLabel.NONE
    """What the container says the components are."""
    options: Mapping[str, Any] = MappingProxyType({})
    """Parameters of single codecs, such as a predictor or a byte order. Each decoder reads those it knows.

    JPEG reads "tables": a stream with the tables that the streams leave out, or a list with one for each.
    It also reads "check_whole": if true, a region gives every error that the whole image would.
    JPEG 2000 reads "replicate_chroma": if true, it never interpolates subsampled components.
    TIFF also gives "byte_order", which is "<" or ">", for a codec whose streams do not state it, and
    "predictor", which is 1 for none, or else one of the codec's `tiff_predictors`.
    "packing" is None, or the bits of a sample and the rows and columns of pixels that share their chroma.
    "has_reversed_bits" is true for FillOrder 2, and "is_two_dimensional" is bit 0 of T4Options.
    "uploads" has the `EarlyUploads` of headerless streams that are still being read or uploaded.
    """
    row_bounds: Any = None
    """For each headerless stream, the rows that are in use and the most that it may hold.

    Writers differ in whether they pad the tiles and strips at the foot of an image.
    """

    def of_group(self, group: slice) -> "StreamSpec":
        """Return the spec for a run of the files. Only "tables" may differ among them."""
        tables = self.options.get("tables")
        if type(tables) is list and len(tables) > 1:
            return self._replace(options={**self.options, "tables": tables[group]})
        return self


NO_SPEC = StreamSpec()
"""The spec of files that stand alone."""
