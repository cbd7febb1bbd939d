"""The frames of some instances, described from their headers and then decoded together."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from inbounds.image.api import decode_batch
from inbounds.image.containers.dicom.budget import check_frames
from inbounds.image.containers.dicom.instance import Instance
from inbounds.image.containers.dicom.samples import Meaning, coded_meaning, misfit, native_meaning
from inbounds.image.core.batch import parse_headers
from inbounds.image.core.options import ColorOverride
from inbounds.image.core.sniff import CODESTREAM_SIGNATURE
from inbounds.image.errors import DecodeError
from inbounds.image.limits import Limits
from inbounds.image.metadata import ImageInfo

T = TypeVar("T")


class Frame(NamedTuple):
    instance: Instance
    number: int
    """In its instance, from 0."""
    data: Any
    """A codestream, or else an array of shape (rows, columns, samples)."""
    found: ImageInfo | None
    """What a codestream says of itself."""
    meaning: Meaning

    def blame(self, error: DecodeError) -> DecodeError:
        return _blame(self.instance, self.number, error)

    def misfit(self) -> DecodeError | None:
        """The error for a codestream that does not have its header's size."""
        problem = self.found and misfit(self.instance.header, self.found)
        return self.instance.error("damaged", f"frame {self.number}: {problem}") if problem else None


def _blame(instance: Instance, number: int, error: DecodeError) -> DecodeError:
    return instance.error(error.kind, f"frame {number}: {error.cause} (at its byte {error.offset})")


def bare(frame: bytes, found: ImageInfo) -> bytes:
    """DICOM forbids a JP2 file round the codestream, but some writers make one."""
    return frame[frame.find(CODESTREAM_SIGNATURE, frame.find(b"jp2c")) :] if found.container else frame


def without_errors(results: Iterable[T | DecodeError]) -> list[T]:
    """Raises the first error among these, if there is one."""
    kept = []
    for each in results:
        if isinstance(each, DecodeError):
            raise each
        kept.append(each)
    return kept


def frames_of(
    places: Sequence[tuple[Instance, int]], limits: Limits, colour: ColorOverride = ColorOverride.AS_DECLARED
) -> list[Frame | DecodeError]:
    """Reads the frames with these numbers in these instances. A codestream may have any size."""
    wanted = defaultdict(list)
    for instance, number in places:
        wanted[instance].append(number)
    for instance in wanted:
        _check_colour(instance, colour)
    stored = {instance: instance.read(numbers) for instance, numbers in wanted.items()}
    coded = [stored[instance][number] for instance, number in places if not instance.is_native]
    descriptions = iter(_describe(coded, limits))
    frames: list[Frame | DecodeError] = []
    for instance, number in places:
        data, header = stored[instance][number], instance.header
        if instance.is_native:
            frames.append(Frame(instance, number, data, None, native_meaning(header, data.dtype, colour)))
        elif isinstance(found := next(descriptions), DecodeError):
            frames.append(_blame(instance, number, found))
        else:
            meaning = coded_meaning(header, found, colour)
            frames.append(Frame(instance, number, bare(data, found), found, meaning))
    return frames


def _check_colour(instance: Instance, colour: ColorOverride) -> None:
    header = instance.header
    if colour == ColorOverride.YCBCR and header.samples != 3:
        raise instance.error("request", 'color="ycbcr" needs three samples')
    is_expanded = instance.is_native and header.says_422 and not instance.layout.is_subsampled
    if (
        is_expanded and colour == ColorOverride.AS_DECLARED
    ):  # A decompressor left the label, and may have converted.
        cause = (
            f"it says {header.photometric} but is not subsampled, so `color` must say if it is RGB or YCbCr"
        )
        raise instance.error("unsupported", cause)


def all_frames(instance: Instance, limits: Limits) -> list[Frame]:
    """Every frame of an instance that lacks none."""
    if damage := instance.damage:
        raise damage
    check_frames(limits, instance.count, instance.name, are_decoded=False)
    frames = without_errors(frames_of([(instance, number) for number in range(instance.count)], limits))
    return without_errors(frame.misfit() or frame for frame in frames)


def _describe(streams: list[Any], limits: Limits) -> list[ImageInfo | DecodeError]:
    if not streams:
        return []
    batch = parse_headers(streams, "cpu", limits, only_describe=True)
    decoders = map(batch.decoder_of, range(len(streams)))
    return [
        decoder.describe(index) if decoder.header_infos[index]["described"] else batch.job.error(index)
        for index, decoder in enumerate(decoders)
    ]


def samples_of(frames: Sequence[Frame], device: str, limits: Limits, partial: bool = False) -> list[Any]:
    """Each frame's samples or its DecodeError. Those that were not compressed are still on the host."""
    streams = [frame.data for frame in frames if frame.found]
    decoded = iter(
        decode_batch(streams, device, "return", color="rgb", partial=partial, limits=limits)
        if streams
        else ()
    )
    results = ((frame, next(decoded) if frame.found else frame.data) for frame in frames)
    return [frame.blame(each) if isinstance(each, DecodeError) else each for frame, each in results]


def on_host(samples: Any) -> NDArray[Any]:
    return np.asarray(samples if isinstance(samples, np.ndarray) else samples.numpy())


def values_of(frames: Sequence[Frame], device: str, limits: Limits) -> list[NDArray[Any]]:
    """The stored values of each frame, on the host, with its colours as they are coded."""
    decoded = without_errors(samples_of(frames, device, limits))
    return [frame.meaning.values(on_host(samples)) for frame, samples in zip(frames, decoded, strict=True)]
