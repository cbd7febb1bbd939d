"""Reads whole rows of an uncompressed file straight into the host's result, with no decoder and no copy."""

import inbounds as ib
from inbounds.batching.byte_order import byte_swapped
from inbounds.batching.features import features_of
from inbounds.image.containers.regions import RegionReader
from inbounds.image.io.source import FileSource


def read_directly(reader: RegionReader) -> ib.Array | None:
    """Give the regions' pixels, or None unless each stream is a run of the samples that are wanted."""
    source, options, mosaic = reader.source, reader.format.spec.options, reader.mosaic
    if not (isinstance(source, FileSource) and features_of(reader.options.device).host_memory):
        return None
    is_coded = options.get("packing") or options.get("has_reversed_bits") or options.get("predictor", 1) != 1
    windows, parts, itemsize = reader.windows.table, mosaic.parts, reader.dtype.itemsize
    if is_coded or reader.options.reduce or mosaic.grid.planes > 1 or len(windows) != len(parts):
        return None
    boxes, row_bytes = parts["box"], reader.format.row_bytes
    widths = (boxes["x1"] - boxes["x0"]) * reader.pixel_bytes
    are_whole = (widths == row_bytes) & (parts["target_stride"] * itemsize == row_bytes)
    if not (are_whole & (windows["length"] == windows["full_height"] * row_bytes)).all():
        return None
    out = reader.allocate()
    source.read_ranges_into(out, parts["target"] * itemsize, windows["offset"], windows["length"])
    if not reader.dtype.newbyteorder(options.get("byte_order", "=")).isnative:
        _swap_bytes.forall(len(out))(out.view(f"u{itemsize}"))
    return reader.complete(out)


@ib.kernel
def _swap_bytes(samples: ib.Array) -> None:
    samples[ib.global_id()] = byte_swapped(samples[ib.global_id()])
