"""The error codes that image codecs share, and the `DecodeError` for a file's code."""

from inbounds.batching.error_codes import ErrorCode, kind_and_cause
from inbounds.batching.errors import DecodeError
from inbounds.batching.limits import DEFAULT_LIMITS, Limits
from inbounds.image.core import registry
from inbounds.image.core.sniff import FileType, file_type


class CommonError(ErrorCode):
    """The errors that the shared code reports, or that more than one codec does."""

    EMPTY = "truncated", "the input is empty"
    TRUNCATED_SIGNATURE = "truncated", "the file ends inside its signature"
    TRUNCATED_HEADER = "truncated", "the codestream ends inside a header"
    TRUNCATED_HEIGHT = (
        "truncated",
        "the height was lost: the file ends before its DNL marker, so even `partial` gives no picture",
    )

    CHANGED = "damaged", "the file changed while it was being read"
    MARKER = "damaged", "a marker is missing or out of place"
    MARKER_LENGTH = "damaged", "a marker segment has an impossible length"

    UNKNOWN_FORMAT = "unsupported", "this is not a {formats} file"
    GIF = "unsupported", "this is a GIF file, not {formats}"
    WEBP = "unsupported", "this is a WebP file, not {formats}"
    HEIF = "unsupported", "this is a HEIF or AVIF file, not {formats}"
    LFS_POINTER = "unsupported", "this is a Git LFS pointer, whose file has not been fetched"
    TIFF = "unsupported", "this is a TIFF file, not {formats}; `image.decode` and `image.open_tiff` read it"
    DICOM = (
        "unsupported",
        "this is a DICOM file, not {formats}; `image.decode` and `image.read_dicom` read it",
    )
    HELD_BY_JOB = "damaged", "the job holds this file's own error"
    HTML = "unsupported", "this is HTML or XML, perhaps the error page of a failed download"
    FILE_SIZE = "unsupported", "the file is too large: the limit is 4 GiB"
    IMAGE_SIZE = "unsupported", "the image is too large: the limit is {decoded_bytes:,} decoded bytes"
    WHOLE_IMAGE_SIZE = (
        "unsupported",
        "the image is too large: the limit is {decoded_bytes:,} decoded bytes, "
        "and in this format the whole image or tile counts, even for a region",
    )
    EFFORT = "unsupported", "too many layers or markers to read: the limit is {code_blocks:,} code-blocks"

    REDUCE = "request", "`reduce` is more than the image's decomposition levels, which are 3 for lossy JPEG"
    REGION = "request", "the region is not inside the image"
    NO_REDUCTION = "request", "this format has no reduced resolutions, so `reduce` must be 0"
    NO_FRAME = "request", "it has only frame 0"
    NO_PIXELS = "request", "no pixel of the image or region is left at this `reduce`"
    NOT_YCBCR = "request", 'color="ycbcr" needs three components'
    TENSOR_SIZE = "request", "its size is not that of the batch's first image: give `size`"


_OTHER_FILE_TYPES = {
    FileType.EMPTY: CommonError.EMPTY,
    FileType.GIF: CommonError.GIF,
    FileType.WEBP: CommonError.WEBP,
    FileType.HEIF: CommonError.HEIF,
    FileType.LFS_POINTER: CommonError.LFS_POINTER,
    FileType.TIFF: CommonError.TIFF,
    FileType.DICOM: CommonError.DICOM,
    FileType.MARKUP: CommonError.HTML,
}


def unrecognised_error(head: bytes) -> tuple[CommonError, int]:
    """Return the error and its offset for a file that starts with `head` and has no codec's signature."""
    if head and registry.starts_a_signature(head):
        return CommonError.TRUNCATED_SIGNATURE, len(head)
    return _OTHER_FILE_TYPES.get(file_type(head), CommonError.UNKNOWN_FORMAT), 0


def missing_frame_error(frame: int, count: int, filename: str | None = None) -> DecodeError:
    """Return the error for a `frame` that is not among a file's `count` frames."""
    return DecodeError("request", f"it has no frame {frame}: the last is {count - 1}", None, filename)


def cause_of(code: int, limits: Limits = DEFAULT_LIMITS) -> str:
    """Return the message of an error code, with its braces filled in."""
    return kind_and_cause(code, limits, formats=registry.list_titles())[1]


def decode_error(
    code: int, offset: int, limits: Limits, filename: str | None, index: int | None, formats: str
) -> DecodeError:
    """`formats` lists those that the call takes, for the message about a file of another."""
    kind, cause = kind_and_cause(code, limits, formats=formats)
    return DecodeError(kind, cause, offset, filename, index)
