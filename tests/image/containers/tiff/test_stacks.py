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
        ({"z": 0, "page": 0}, TypeError, "excludes"),
    ],
    ids=str,
)
def test_a_wrong_choice_is_named(choice, error, message):
    with pytest.raises(error, match=message):
        image.open_tiff(stack(CELLS, "TZCYX", names=NAMES)).read_stack(**choice)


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
    same(image.open_tiff((tmp_path / "b.ome.tif").read_bytes()).read_stack(), CELLS[0, :, 1])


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
        assert len(image.open_tiff(server.url("d.tif") + "?signature=1").levels) == 1


def test_a_metamorph_stack():
    planes = CELLS[0, 0]
    tags = [(33628, 4, 2, (0, 0), False), (33629, 5, 3, (0, 1) * 3, False)]
    data = written(planes[0], None, extratags=tags) + planes[1:].tobytes()
    same(image.open_tiff(data).read_stack(), planes)


def test_a_set_cannot_name_a_file_in_another_folder(tmp_path):
    (folder := tmp_path / "set").mkdir()
    ome_set(folder, ["../a.ome.tif", "b.ome.tif", "c.ome.tif"])
    assert "not beside it" in refusal(folder / "b.ome.tif").cause
