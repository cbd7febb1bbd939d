"""The frames of one instance of a slide, as tiles: their format and their places."""

from functools import cached_property

import numpy as np

import inbounds as ib
from inbounds.batching.streams import Streams
from inbounds.image.containers.color_conversion import NO_CONVERSION, ColorConversion, ConversionKind
from inbounds.image.containers.dicom.columns import Indices, expand_runs, starts_of
from inbounds.image.containers.dicom.frame_batch import check_color
from inbounds.image.containers.dicom.instances import Instances
from inbounds.image.containers.dicom.pixel_format import native_pixel_format, output_photometric
from inbounds.image.containers.dicom.slides.fragments import EncapsulatedFrames
from inbounds.image.containers.dicom.slides.sources import DerivedSource
from inbounds.image.containers.dicom.source import Sources
from inbounds.image.containers.dicom.storage import PixelStorage, file_error
from inbounds.image.containers.tiled import TileFormat
from inbounds.image.core.options import ColorOverride
from inbounds.image.core.photometric import ColorLabel, dicom_label
from inbounds.image.core.registry import codec_for_compression
from inbounds.image.core.stream_spec import StreamSpec
from inbounds.image.io.source import ByteSource

_UNCOMPRESSED = 1
_TIFF_COMPRESSIONS = {"jpeg": 7, "jpeg2000": 34712}


class InstanceFrames:
    """The frames of one of some `Instances`. It keeps none of their headers."""

    def __init__(self, instances: Instances, file: int) -> None:
        self.storage: PixelStorage = instances.storage(file)
        self.source, self.count = instances.sources.source(file), int(instances.declared_counts[file])
        self._sources, self._file, self._start = instances.sources, file, int(instances.pixel_starts[file])

    @property
    def dtype(self) -> np.dtype[np.generic]:
        header = self.storage.header
        size = next(size for size in (1, 2, 4, 8) if 8 * size >= header.allocated)
        is_float = self.storage.keyword != "PixelData" and size >= 4
        return np.dtype(f"{'f' if is_float else 'ui'[header.signed]}{size}")

    @property
    def compression(self) -> int:
        """The value of TIFF's Compression tag for the transfer syntax, or 0 if it has none."""
        codec = self.storage.codec
        return (
            _UNCOMPRESSED
            if self.storage.is_native
            else _TIFF_COMPRESSIONS.get(codec.name if codec else "", 0)
        )

    def photometric(self, color: ColorOverride) -> str:
        header = self.storage.header
        if header.photometric == "MONOCHROME1" and header.samples == 1 and color != ColorOverride.AS_DECLARED:
            return "WhiteIsZero"
        if output_photometric(header.photometric, header.samples) == "RGB" and header.samples == 3:
            return "RGB"
        return "grey" if header.samples == 1 else "bands"

    def tile_format(self, color: ColorOverride) -> TileFormat:
        """Describe the frames, or raise a DecodeError that names no file."""
        storage, header = self.storage, self.storage.header
        check_color(storage, color)
        if storage.is_native:
            _, codec = storage.layout, codec_for_compression(_UNCOMPRESSED)
        else:
            storage.check_codec()
            codec = storage.codec
        assert codec
        is_declared = color == ColorOverride.AS_DECLARED
        if is_declared and header.photometric.startswith(("PALETTE", "YBR_PARTIAL")):
            cause = f'a slide may not be {header.photometric}; color="rgb" gives the stored samples'
            raise file_error("unsupported", cause)
        is_extended = not header.signed or header.stored == header.allocated or codec.name == "jpeg2000"
        if not (storage.is_native or (is_extended and (codec.signatures or not header.shift))):
            raise file_error("unsupported", f"a slide may not have {header} that are signed or shifted")
        label, conversion = dicom_label(header.photometric), NO_CONVERSION
        low = -(header.signed << header.stored - 1)
        value_range, is_integer = (low, low + (1 << header.stored) - 1), self.dtype.kind != "f"
        if is_declared and is_integer and header.photometric == "MONOCHROME1" and header.samples == 1:
            conversion = ColorConversion(ConversionKind.INVERT, value_range)
        is_ycbcr = label == ColorLabel.YCBCR if is_declared else color == ColorOverride.YCBCR
        if is_ycbcr and is_integer and header.samples == 3 and codec.decodes_only_whole:
            conversion = ColorConversion(ConversionKind.YCBCR, value_range)
        # Chroma is replicated, as OpenJPEG does for the other readers of slides.
        options = {"replicate_chroma": True, "byte_order": "<"}
        spec = StreamSpec(
            codec.name, None, self.dtype, ColorLabel.NONE if codec.decodes_only_whole else label, options
        )
        row_bytes = header.columns * header.samples * self.dtype.itemsize * storage.is_native
        return TileFormat(spec, header.samples, conversion=conversion, row_bytes=row_bytes)

    @property
    def problem(self) -> str | None:
        """Why it is not certain which frame is which, if it is not."""
        return None if self.storage.is_native else self._encapsulated.problem

    def locate(self, frames: Indices) -> tuple[ByteSource, Indices, Indices]:
        if not self.storage.is_native:
            return self._encapsulated.locate(frames)
        storage, header = self.storage, self.storage.header
        size = min(storage.frame_bytes, self.source.size << 3)
        frames, lengths = np.minimum(frames, storage.size * 8 // size + 1), np.full(len(frames), size)
        if (
            storage.layout.is_plain
            and header.stored == header.allocated
            and storage.size >= storage.native_size
        ):
            return self.source, self._start + frames * size, lengths
        return _UnpackedSource(self._sources, self._file, storage, self._start), frames * size, lengths

    @cached_property
    def _encapsulated(self) -> EncapsulatedFrames:
        codec = self.storage.codec
        return EncapsulatedFrames(self.source, self._start, self.count, bool(codec and codec.signatures))


class _UnpackedSource(DerivedSource):
    """The whole frames of native pixel data, as interleaved values in the host's byte order."""

    def __init__(self, sources: Sources, file: int, storage: PixelStorage, start: int) -> None:
        super().__init__(sources.source(file))
        self._sources, self._index, self._storage, self._start = sources, file, storage, start

    @property
    def size(self) -> int:
        storage = self._storage
        return 8 * storage.size // storage.layout.frame_bits * storage.frame_bytes

    def origin(self, offset: int) -> tuple[str | None, int]:
        storage = self._storage
        return self.name, self._start + min(storage.layout.size(offset // storage.frame_bytes), storage.size)

    def read(self, offset: int, length: int) -> bytes:
        return bytes(self.read_ranges(np.array([offset]), np.array([length]))[0])

    def read_ranges(self, offsets: ib.Array, lengths: ib.Array, pinned: bool = False) -> Streams:
        storage, layout = self._storage, self._storage.layout
        lengths = np.clip(self.size - offsets, 0, lengths)
        if not lengths.any():
            return [b""] * len(lengths)
        firsts, skipped = np.divmod(offsets, storage.frame_bytes)
        counts = -(-(skipped + lengths) // storage.frame_bytes) * (lengths > 0)
        ranges, steps = expand_runs(counts)
        file, start, size = (np.full(len(ranges), each) for each in (self._index, self._start, storage.size))
        samples = layout.read(self._sources, file, start, size, firsts[ranges] + steps, "cpu")
        if not layout.is_float:
            samples = native_pixel_format(storage.header, layout.dtype).values(samples)
        starts = (starts_of(counts) * storage.frame_bytes + skipped) * (lengths > 0)
        return ib.Slices(samples.reshape(-1).view(np.uint8), starts, lengths)
