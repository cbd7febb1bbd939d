"""Makes the instances of DICOM slides with pydicom."""

import itertools

import numpy as np
from image import dicoms
from image.dicoms import item
from image.slides import tiles_of
from pydicom import encaps, uid

TILE = 16, 32
SPACING = 0.00025


def instance(
    pixels,
    syntax=uid.ExplicitVRLittleEndian,
    tile=TILE,
    order=None,
    table="basic",
    fragments=1,
    flavour="VOLUME",
    downsample=1,
    paths=("1",),
    part=slice(None),
    encode=None,
    **attributes,
):
    """`pixels` is one image, or a list of the focal planes of each of the `paths` in turn.

    With `order`, the tiling is sparse, and has the frames that have those numbers in the full one. `part`
    takes some of the frames, for a concatenation.
    """
    pages = pixels if isinstance(pixels, list) else [pixels]
    (height, width), depths = pages[0].shape[:2], len(pages) // len(paths)
    frames = np.stack([each for page in pages for each in tiles_of(page, tile, np.asarray)])
    numbers = np.arange(len(frames))[part] if order is None else np.array(order)[part]
    bits = attributes.pop("bits", None) or 8 * frames.itemsize
    streams = None
    if syntax.is_compressed:
        streams = [encode(each) if encode else dicoms.CODERS[syntax](each, bits) for each in frames[numbers]]
    spacing = [f"{SPACING * downsample:.8f}"] * 2
    own = {
        "SOPClassUID": uid.VLWholeSlideMicroscopyImageStorage,
        "Modality": "SM",
        "ImageType": ["ORIGINAL", "PRIMARY", flavour, "NONE"],
        "TotalPixelMatrixRows": height,
        "TotalPixelMatrixColumns": width,
        "TotalPixelMatrixFocalPlanes": depths,
        "NumberOfOpticalPaths": len(paths),
        "OpticalPathSequence": [item(OpticalPathIdentifier=each, ObjectiveLensPower=40)[0] for each in paths],
        "SharedFunctionalGroupsSequence": item(PixelMeasuresSequence=item(PixelSpacing=spacing)),
        "DimensionOrganizationType": "TILED_FULL" if order is None else "TILED_SPARSE",
    }
    if syntax == uid.JPEGBaseline8Bit and frames.ndim == 4:
        own["PhotometricInterpretation"] = "YBR_FULL_422"
    if order is not None:
        grid = len(paths), depths, -(-height // tile[0]), -(-width // tile[1])
        own["PerFrameFunctionalGroupsSequence"] = [
            _group(paths[path], depth, row * tile[0], column * tile[1])
            for path, depth, row, column in np.transpose(np.unravel_index(numbers, grid)).tolist()
        ]
    made = dicoms.dataset(frames[numbers], syntax, bits, streams, **own | attributes)
    if streams and table == "extended":
        made.PixelData, made.ExtendedOffsetTable, made.ExtendedOffsetTableLengths = (
            encaps.encapsulate_extended(streams)
        )
    elif streams:
        made.PixelData = encaps.encapsulate(streams, fragments, has_bot=table == "basic")
    return made


def _group(path, depth, y, x):
    position = item(
        ZOffsetInSlideCoordinateSystem=depth - 1,
        RowPositionInTotalImagePixelMatrix=y + 1,
        ColumnPositionInTotalImagePixelMatrix=x + 1,
    )
    return item(
        PlanePositionSlideSequence=position,
        OpticalPathIdentificationSequence=item(OpticalPathIdentifier=path),
    )[0]


def slide_file(*arguments, **options):
    return dicoms.saved(instance(*arguments, **options))


def concatenation(pixels, syntax, bounds, **options):
    """The instances that have the frames between these bounds."""
    return [
        instance(
            pixels,
            syntax,
            part=slice(start, end),
            ConcatenationUID="2.25.9",
            InConcatenationNumber=number + 1,
            InConcatenationTotalNumber=len(bounds) - 1,
            ConcatenationFrameOffsetNumber=start,
            **options,
        )
        for number, (start, end) in enumerate(itertools.pairwise(bounds))
    ]


def write(folder, **instances):
    folder.mkdir(exist_ok=True)
    for name, made in instances.items():
        (folder / f"{name}.dcm").write_bytes(made if isinstance(made, bytes) else dicoms.saved(made))
    return folder
