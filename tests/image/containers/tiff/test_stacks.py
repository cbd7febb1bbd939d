"""Pages by channel, focal plane and time: OME-TIFF, ImageJ and volumes."""

import io
import pickle
import re

import numpy as np
import pytest
import tifffile
from http_server import Server
from image.samples import host
from image.slides import retagged
from image.tiffs import noise, refusal, same, stack, written

from inbounds import image
from inbounds.image.containers.tiff.directories import Directories

CELLS = noise((2, 4, 3, 19, 21), "u2")
NAMES = ["DAPI", "GFP", "Cy5"]


@pytest.mark.parametrize(
    "options",
    [
        {"names": NAMES, "compression": "packbits", "tile": (16, 16)},
        {"kind": "imagej", "metadata": {"Labels": NAMES * 8}},
        {"kind": "imagej", "truncate": True, "byteorder": ">"},
        {"kind": "shaped", "truncate": True},
    ],
    ids=["OME", "ImageJ", "ImageJ with one directory", "tifffile with one directory"],
)
def test_channels_focal_planes_and_times(device, options):
    slide = image.open_tiff(data := stack(CELLS, "TZCYX", **options))
    assert list(slide.page_axes.items()) == [("t", 2), ("z", 4), ("channel", 3)]
    assert slide.channel_names == (() if "truncate" in options else tuple(NAMES))
    gfp = "GFP" if slide.channel_names else 1
    same(slide.read_stack(device=device), CELLS)
    same(slide.read_stack((2, 3, 18, 20), 0, device, channel=gfp, t=-1), CELLS[-1, :, 1, 2:18, 3:20])
    same(
        slide.read_stack(device=device, z=slice(None, 0, -2), channel=[2, gfp, 2]),
        CELLS[:, :0:-2][:, :, [2, 1, 2]],
    )
    same(slide.read_stack(device=device, page=[23, 5]), CELLS.reshape(24, 19, 21)[[23, 5]])
    same(slide.read_region(device=device, page=slide.page_at(channel=gfp, z=2, t=1)), CELLS[1, 2, 1])
    padded = np.pad(CELLS[0, 0, :, 15:, :5], [(0, 0), (0, 2), (1, 0)], constant_values=7)
    same(slide.read_stack((15, -1, 21, 5), 0, device, z=0, t=0, fill=7), padded)
    assert image.info(data).frames == 24
    same(image.decode(data, device, frame=22), CELLS[1, 3, 1])


def test_the_axes_are_in_the_order_of_the_file():
    slide = image.open_tiff(stack(CELLS[0], "CZYX"))
    assert list(slide.page_axes.items()) == [("channel", 4), ("z", 3)]
    same(slide.read_stack(z=2, t=0), CELLS[0, :, 2])
    colors = noise((2, 5, 6, 3), "u1")
    slide = image.open_tiff(stack(colors, "ZYXS"))
    assert slide.page_axes == {"z": 2}
    same(slide.read_stack(), colors)
    assert image.open_tiff(written(CELLS[0, 0], planarconfig=None)).page_axes == {"page": 3}
    same(image.open_tiff(written(CELLS[0, 0, 0])).read_stack(), CELLS[0, 0, 0])


@pytest.mark.parametrize(
    ("choice", "error", "message"),
    [
        ({"channel": "RFP"}, ValueError, "no channel is named 'RFP': the names are .'DAPI'"),
        ({"z": 4}, IndexError, "there is no z 4"),
        ({"t": slice(2, 9)}, ValueError, "chooses no page"),
        ({"z": 1.5}, TypeError, "integer"),
        ({"z": [True, False]}, TypeError, "not by a mask"),
        ({"c": 0}, TypeError, "no option or axis 'c'"),
        ({"z": 0, "page": 0}, TypeError, "excludes"),
    ],
    ids=str,
)
def test_a_wrong_choice_is_named(choice, error, message):
    with pytest.raises(error, match=message):
        image.open_tiff(stack(CELLS, "TZCYX", names=NAMES)).read_stack(**choice)


def shaped(pixels, axes=None, **options):
    options = {"photometric": "minisblack", "metadata": {"axes": axes} if axes else {}, **options}
    tifffile.imwrite(file := io.BytesIO(), pixels, **options)
    return file.getvalue()


@pytest.mark.parametrize("choice", [{"z": 0}, {"z": slice(2)}, {"channel": 0}, {"t": [0]}], ids=str)
def test_an_axis_that_the_file_does_not_explain_cannot_be_chosen(choice):
    stopped = "ImageJ=1.54\nimages=15\nchannels=3\nslices=5\n"
    planes = CELLS.reshape(24, 19, 21)[:13]
    for data in shaped(planes), shaped(CELLS), shaped(planes, metadata=None, description=stopped):
        for call in image.Slide.read_stack, image.Slide.page_at:
            with pytest.raises(ValueError, match="does not say which pages have which"):
                call(image.open_tiff(data), **choice)


def test_an_axis_in_the_samples_cannot_be_chosen_among_the_pages():
    planar = {"planarconfig": "separate"}
    slide = image.open_tiff(shaped(CELLS[0], "ZCYX", **planar))
    same(slide.read_stack(z=1, t=0), np.moveaxis(CELLS[0, 1], 0, -1))
    with pytest.raises(ValueError, match=r"`channel` .* in a pixel's samples"):
        slide.read_stack(channel=0)
    with pytest.raises(ValueError, match=r"`z` .* in a pixel's samples"):
        image.open_tiff(shaped(CELLS[0, 0], "ZYX", **planar)).read_stack(z=0)


@pytest.mark.parametrize(
    ("letters", "is_ome", "names"),
    [
        ("PZCYX", False, "phase z channel"),
        ("ZQCYX", False, "z axis_1 channel"),
        (None, False, "axis_0 axis_1 axis_2"),
        ("THZYX", True, "t lifetime z"),
        ("CEZYX", True, "channel wavelength z"),
        ("ARZYX", True, "angle tile z"),
    ],
)
def test_further_axes(letters, is_ome, names):
    slide, names = image.open_tiff(shaped(CELLS, letters, ome=is_ome)), names.split()
    assert list(slide.page_axes.items()) == list(zip(names, CELLS.shape, strict=False))
    same(slide.read_stack(), CELLS)
    same(slide.read_stack(**{names[0]: 1, names[1]: [3, 0]}), CELLS[1, [3, 0]])
    same(slide.read_region(page=slide.page_at(**{names[1]: 2})), CELLS[0, 2, 0])


@pytest.mark.parametrize(
    ("along", "axes"),
    [
        ('Start="400" End="415" Step="5">', {"channel": 2, "wavelength": 4, "z": 3}),
        (">" + "<Label>a</Label>" * 4, {"channel": 2, "wavelength": 4, "z": 3}),
        ('Start="0" End="4">', {"axis_0": 8, "z": 3}),
        ('Start="0" End="4" Step="0">', {"axis_0": 8, "z": 3}),
    ],
)
def test_the_forms_of_a_modulo_annotation(along, axes):
    data = shaped(CELLS, "CEZYX", ome=True)
    text = re.sub(r'Start="0" End="3"/>', along + "</ModuloAlongC>", image.open_tiff(data).description)
    for count in 2, 8:  # Writers list either the channels or all that lies along C.
        channels = "".join(f'<Channel Name="n{k * 2 // count}"/>' for k in range(count))
        named = re.sub("<Channel .*</Channel>", channels, text)
        slide = image.open_tiff(retagged(data, ImageDescription=named))
        assert slide.page_axes == axes
        if "channel" in axes:
            same(slide.read_stack(channel="n1"), CELLS[1])


def test_an_acquisition_that_stopped_early(device):
    planes, text = CELLS.reshape(24, 19, 21).copy(), image.open_tiff(stack(CELLS, "TZCYX")).description
    slide = image.open_tiff(shaped(planes[:19], metadata=None, description=text))
    with pytest.raises(image.DecodeError, match=r"page 19 \(t=1, z=2, channel=1\) is declared.*partial=True"):
        slide.read_stack(device=device, fill=5)
    planes[19:] = 5
    same(slide.read_stack(device=device, partial=True, fill=5), planes.reshape(CELLS.shape))
    same(slide.read_region(device=device, page=-1, partial=True), planes[0] * 0)


def test_partial_does_not_blank_a_page_of_another_layout():
    text = image.open_tiff(stack(CELLS[0, :2, 0], "ZYX")).description
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        writer.write(CELLS[0, 0, 0], description=text, metadata=None)
        writer.write(CELLS[0, 1, 0], tile=(16, 16), metadata=None)
    with pytest.raises(image.DecodeError, match="another layout"):
        image.open_tiff(file).read_stack(partial=True)


@pytest.mark.parametrize("options", [{}, {"byteorder": ">", "rowsperstrip": 2}], ids=str)
def test_a_long_imagej_stack_is_opened_from_a_few_directories(monkeypatch, options):
    planes, metadata = noise((50, 2, 4, 6), "u2"), {"axes": "ZCYX", "spacing": 2.5}
    file, read, calls = (
        io.BytesIO(shaped(planes, imagej=True, metadata=metadata, **options)),
        Directories._read,
        [],
    )
    monkeypatch.setattr(Directories, "_read", lambda *given: calls.append(given) or read(*given))
    slide = image.open_tiff(file.getvalue())
    assert len(calls) == 2 and slide.properties["imagej.spacing"] == "2.5"
    same(slide.read_stack(), planes)
    pages = planes.reshape(100, 4, 6)
    with tifffile.TiffWriter(apart := io.BytesIO()) as writer:  # Each page follows its own directory.
        for number, page in enumerate(pages):
            writer.write(page, description=None if number else slide.description, metadata=None)
    same(image.open_tiff(apart).read_stack(), planes)
    tifffile.imwrite(file, pages[7], append="force", metadata=None, **options)
    same(image.open_tiff(file).read_stack(), pages[[*range(100), 7]])


def test_a_stack_is_one_batch_within_the_limits(monkeypatch):
    data = stack(CELLS, "TZCYX", "imagej", truncate=True)
    monkeypatch.delattr("inbounds.image.containers.stack.JointReader")
    same(image.open_tiff(stack(CELLS, "TZCYX")).read_stack(), CELLS)
    with pytest.raises(image.DecodeError, match="the 24 pages together are too large"):
        image.open_tiff(data, limits=image.Limits(decoded_bytes=CELLS.nbytes - 1)).read_stack()
    endless = image.open_tiff(retagged(data, ImageDescription="ImageJ=1.54\nimages=2000000000\n"))
    with pytest.raises(image.DecodeError, match="2,000,000,000 pages together are too large"):
        endless.read_stack((0, 0, 1, 1))


def test_a_cut_stack_names_its_page_and_a_stale_description_is_ignored(device):
    data = stack(CELLS, "TZCYX", "imagej", truncate=True)
    cut = image.open_tiff(data[:-900])
    with pytest.raises(image.DecodeError, match="truncated: the tile at row 0, column 0 of page 22 "):
        cut.read_stack(device=device)
    same(cut.read_stack(device=device, t=0), CELLS[0])
    assert (host(cut.read_stack(device=device, partial=True, fill=5))[-1, -1, -1] == 5).all()
    one = written(CELLS[0, 0, 0], None, description=cut.description)
    same(image.decode(one, device), CELLS[0, 0, 0])


def test_a_hyperstack_of_over_4_gib(device, tmp_path):
    page, count = noise((512, 512), "u2"), 9000
    description = f"ImageJ=1.54\nimages={count}\nchannels=2\nslices={count // 2}\nhyperstack=true\n"
    head = written(page * 0, None, description=description)
    with open(tmp_path / "a.tif", "wb") as file:  # The pages between these two are a hole.
        file.write(head)
        file.seek(len(head) + (count - 2) * page.nbytes)
        file.write(page.tobytes())
    with image.open_tiff(tmp_path / "a.tif") as slide:
        assert slide.page_axes == {"z": 4500, "channel": 2}
        same(slide.read_stack(device=device, z=-1), np.stack([page * 0, page]))


@pytest.mark.parametrize(
    "options",
    [
        {"rowsperstrip": 8},
        {"tile": (1, 16, 16)},
        {"tile": (3, 16, 16)},
        {"tile": (3, 16, 16), "compression": "lzw"},
    ],
    ids=str,
)
def test_volumes(device, options):
    planes = CELLS.reshape(3, 8, 19, 21)
    data = written(planes, **{"compression": None, **options}, volumetric=True, planarconfig="separate")
    slide, volume = image.open_tiff(data), np.moveaxis(planes, 0, -1)
    assert slide.page_axes == {"z": 8}
    same(slide.read_stack(device=device), volume)
    same(slide.read_stack((5, 1, 18, 19), 0, device, z=[7, 2, 4]), volume[[7, 2, 4], 5:18, 1:19])
    same(image.decode(data, device, frame=5), volume[5])


def test_a_smaller_level_of_a_volume_may_have_fewer_pages():
    volume, options = CELLS[0, :, 0], {"volumetric": True, "photometric": "minisblack", "metadata": None}
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        writer.write(volume, **options)
        writer.write(volume[::2, ::2, ::2], subfiletype=1, **options)
    same(image.open_tiff(file).read_stack(level=1), volume[::2, ::2, ::2])


def test_pages_with_their_own_palettes(device):
    indices, palettes = noise((3, 5, 7), "u1"), noise((3, 3, 256), "u2")
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        for page, palette in zip(indices, palettes, strict=True):
            writer.write(page, colormap=palette, metadata=None)
    expected = [(palette.T >> 8).astype("u1")[page] for page, palette in zip(indices, palettes, strict=True)]
    same(image.open_tiff(file).read_stack(device=device), np.stack(expected))


def ome_set(folder, names, master=None):
    """A file for each channel. With `master`, only the file of that name has the XML."""
    places = "".join(
        f'<TiffData FirstC="{c}" PlaneCount="4"><UUID FileName="{name}">urn:{c}</UUID></TiffData>'
        for c, name in enumerate(names)
    )
    sizes = 'DimensionOrder="XYZCT" Type="uint16" SizeX="21" SizeY="19" SizeZ="4" SizeC="3" SizeT="1"'
    channels = "".join(f'<Channel Name="{name}"/>' for name in NAMES)
    xml = '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:{}">{}</OME>'.format
    full = f"<Image><Pixels {sizes}>{channels}{places}</Pixels></Image>"
    if master and master not in names:
        (folder / master).write_text(xml(9, full))
    for c, name in enumerate(names):
        text = xml(c, full if master in (None, name) else f'<BinaryOnly MetadataFile="{master}"/>')
        options = {"planarconfig": None, "description": text, "byteorder": "<>"[c % 2]}
        (folder / name).write_bytes(written(CELLS[0, :, c], None, **options))


@pytest.mark.parametrize("master", [None, "a.ome.tif", "set.companion.ome"])
def test_an_image_in_several_files(device, tmp_path, master):
    ome_set(tmp_path, ["a.ome.tif", "b.ome.tif", "c.ome.tif"], master)
    with image.open_tiff(tmp_path / "b.ome.tif") as slide:
        assert slide.channel_names == tuple(NAMES)
        same(pickle.loads(pickle.dumps(slide)).read_stack(device=device), CELLS[0].swapaxes(0, 1))
        (tmp_path / "c.ome.tif").unlink()
        same(slide.read_stack(device=device, channel="DAPI"), CELLS[0, :, 0])
        with pytest.raises(image.DecodeError, match=r"'c\.ome\.tif', which is not beside it"):
            slide.read_stack(device=device)
        same(
            slide.read_stack(device=device, z=0, partial=True), CELLS[0, 0] * np.uint16([[[1]], [[1]], [[0]]])
        )
    alone = image.open_tiff((tmp_path / "b.ome.tif").read_bytes())
    same(alone.read_stack(), CELLS[0, :, 1])
    for each in alone, image.open_tiff(written(CELLS[0, 0, 1], None, description=alone.description)):
        with pytest.raises(ValueError, match="does not say which pages have which channel"):
            each.read_stack(channel=0)


def test_a_renamed_file_keeps_its_axes():
    description = image.open_tiff(data := stack(CELLS, "TZCYX", names=NAMES)).description
    named = re.sub(
        r"<TiffData(.*?)/>", r'<TiffData\1><UUID FileName="old.tif">urn:1</UUID></TiffData>', description
    )
    slide = image.open_tiff(retagged(data, ImageDescription=re.sub(r' UUID="[^"]*"', "", named)))
    assert "old.tif" in slide.description
    same(slide.read_stack(channel="Cy5"), CELLS[:, :, 2])


def test_the_files_beside_a_url(tmp_path):
    pytest.importorskip("aiohttp")
    pytest.importorskip("fsspec")
    ome_set(tmp_path, ["a 1.ome.tif", "b.ome.tif", "c.ome.tif"])
    page = noise((20, 24), "u1")
    for name in "d.tif", "e.tif":
        (tmp_path / name).write_bytes(written(page, None, extratags=[(34735, 3, 4, (1, 1, 0, 0), False)]))
    (tmp_path / "d.tif.ovr").write_bytes(written(page[::2, ::2], None))
    with Server(tmp_path) as server:
        same(image.open_tiff(server.url("b.ome.tif")).read_stack(), CELLS[0].swapaxes(0, 1))
        same(image.open_tiff(server.url("d.tif")).read_region(level=1), page[::2, ::2])
        assert image.open_tiff(server.url("e.tif")).mask is None
        assert len(image.open_tiff(server.url("d.tif") + "?signature=1").levels) == 2


def test_a_metamorph_stack():
    planes = CELLS[0, 0]
    tags = [(33628, 4, 2, (0, 0), False), (33629, 5, 3, (0, 1) * 3, False)]
    data = written(planes[0], None, extratags=tags) + planes[1:].tobytes()
    same(image.open_tiff(data).read_stack(), planes)


def test_a_set_cannot_name_a_file_in_another_folder(tmp_path):
    (folder := tmp_path / "set").mkdir()
    ome_set(folder, ["../a.ome.tif", "b.ome.tif", "c.ome.tif"])
    assert "not beside it" in refusal(folder / "b.ome.tif").cause
