"""The loader's targets, geometry, transforms, patches, and fallback to Pillow."""

import io
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
from image.pixels.test_framing import framed, upright
from image.pixels.test_tensor import assert_near, nearest, resized
from image.samples import picture
from PIL import Image
from plugins.loading import saved, tar

from inbounds import image

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("torch_has_the_device")

from inbounds.plugins.torch import (  # noqa: E402
    BadFileWarning,
    CenterCrop,
    ImageLoader,
    Letterbox,
    PaddedCrop,
    Patches,
    RandomCrop,
    Target,
)

SIZE, PIXELS = (10, 6), picture(0, (24, 40, 3))
CLASSES = np.random.default_rng(0).integers(0, 200, (24, 40), np.uint8)
EVERYTHING = {"crop": PaddedCrop(20, 4, (0.7, 2)), "turn": True, "flip": True, "geometry": True}


def loader(files, labels=None, **options):
    defaults = {"batch_size": 16, "size": SIZE, "device": "cpu", "scale": 1, "seed": 0}
    return ImageLoader(files, labels, **defaults | options)


def tiff(pixels, **options):
    tifffile.imwrite(file := io.BytesIO(), pixels, compression="zlib", **options)
    return file.getvalue()


def expected(pictures, geometry, fill=0, resize=nearest, size=SIZE):
    rows = zip(pictures, geometry.regions, geometry.turns, geometry.flips, strict=True)
    return np.array(
        [framed(each, at, size, turns, (0, flip), fill, resize) for each, at, turns, flip in rows]
    )


def test_targets_of_every_kind_share_their_image_s_geometry(device):
    deep, depths, bits = CLASSES.astype(np.uint16) * 300, np.float32(CLASSES / 7), CLASSES > 99
    half, double = CLASSES[::2, ::4], np.random.default_rng(1).integers(0, 9, (48, 80), np.uint8)
    files = {"palette": saved(CLASSES, palette=True), "deep": saved(deep), "bits": saved(bits)}
    files |= {"depths": tiff(depths), "half": saved(half), "colours": saved(PIXELS), "tiff": tiff(half)}
    targets = {
        name: Target([file] * 16, fill=-1 if name == "deep" else 255, stretch=True)
        for name, file in files.items()
    }
    targets["large"] = Target([saved(double)] * 16, fill=0, size=(20, 12), filter="bilinear")
    ((images, found, geometry),) = loader([saved(PIXELS)] * 16, targets=targets, device=device, **EVERYTHING)
    assert len(set(geometry.turns)) == 4 and geometry.regions.min() < 0 < geometry.flips.sum() < 16
    assert_near(images.cpu().numpy(), expected([PIXELS] * 16, geometry, 0, resized))
    enlarged = half.repeat(2, 0).repeat(4, 1)
    for name, pixels in zip(files, (CLASSES, deep, bits, depths, enlarged, PIXELS, enlarged), strict=True):
        wanted = expected([pixels] * 16, geometry, targets[name].fill)
        assert_near(found[name].cpu().numpy(), wanted if name == "colours" else wanted[:, 0], 0)
        assert found[name].dtype == (torch.float32 if name == "depths" else torch.int64)
        assert found[name].device.type == device
    geometry.regions = geometry.regions * 2
    assert_near(found["large"].cpu().numpy(), expected([double] * 16, geometry, 0, resized, (20, 12))[:, 0])


def test_a_mask_follows_its_image_s_orientation(device):
    files = [saved(PIXELS, orientation=n) for n in range(1, 9)]
    tagged = [saved(CLASSES, orientation=n) for n in range(1, 9)]
    drawn = [saved(upright(each)) for each in tagged]
    targets = [
        Target([saved(CLASSES)] * 8, fill=9),
        Target(tagged, fill=9),
        Target(drawn, fill=9, upright=True),
    ]
    ((images, masks, geometry),) = loader(files, targets=targets, orient=True, device=device, **EVERYTHING)
    assert geometry.orientations.tolist() == list(range(1, 9))
    assert_near(images.cpu().numpy(), expected(map(upright, files), geometry, 0, resized))
    for each in masks:
        assert_near(each.cpu().numpy(), expected(map(upright, tagged), geometry, 9)[:, 0], 0)
    for orient in (False, True):
        with pytest.raises(image.DecodeError, match=r"^targets\[4\]: .*the other way round.*`upright=True`"):
            list(loader(files, targets=drawn, orient=orient))


def test_targets_leave_a_seed_s_crops_alone_and_fail_with_their_images():
    files, masks = [saved(PIXELS)] * 5, [saved(np.full((24, 40), n, np.uint8)) for n in range(5)]
    options = {"crop": RandomCrop(), "flip": True, "errors": "skip"}
    ((alone, _),) = loader(files, **options)
    made = loader(
        [files[0][:999], *files[1:]], range(10, 15), targets=[*masks[:3], masks[3][:60], masks[4]], **options
    )
    with pytest.warns(BadFileWarning):
        ((images, found, labels),) = made
    assert torch.equal(images, alone[[1, 2, 4]]) and (labels - 10).tolist() == found[:, 0, 0].tolist() == [
        1,
        2,
        4,
    ]
    assert {n: error.filename for n, error in made.failures.items()} == {0: "files[0]", 3: "targets[3]"}


def test_a_seed_gives_the_released_crops_and_flips():
    ((_, indices, geometry),) = loader(
        [saved(PIXELS)] * 3, crop=RandomCrop(), flip=True, shuffle=True, geometry=True
    )
    assert (indices.tolist(), geometry.regions.tolist(), geometry.flips.tolist()) == (
        [2, 0, 1],
        [[3, 8, 19, 29], [4, 11, 22, 31], [4, 16, 18, 32]],
        [True, True, False],
    )


def test_boxes_and_points_move_with_their_pixels():
    mask = np.zeros((24, 40), np.uint8)
    mask[8:16, 10:30] = 1
    options = {**EVERYTHING, "crop": PaddedCrop(20), "size": (40, 60)}
    ((_, masks, geometry),) = loader(
        [saved(PIXELS)] * 16, targets=Target([saved(mask)] * 16, fill=0), **options
    )
    boxes, points = geometry.move_boxes([[(10, 8, 30, 16)]] * 16), geometry.move_points([[(20, 12, 2)]] * 16)
    for each, box, point in zip(masks, boxes, points, strict=True):
        rows, columns = each.nonzero().T
        assert box.round().tolist() == [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]]
        assert (point[0, :2] >= box[0, :2] - 1e-4).all() and (point[0, :2] <= box[0, 2:] + 1e-4).all()
        assert point[0, 2] == 2
    assert geometry.move_boxes([[]] * 16)[0].shape == (0, 4)


def test_torchvision_s_boxes_keep_their_format():
    class Boxes(torch.Tensor):
        """What the loader uses of `tv_tensors.BoundingBoxes`."""

        def __new__(cls, rows, format, canvas_size):
            made = torch.as_tensor(rows).as_subclass(cls)
            made.format, made.canvas_size = format, canvas_size
            return made

    ((_, _, geometry),) = loader([saved(PIXELS)], size=(48, 20), flip=True, geometry=True, seed=1)
    ((x0, y0, x1, y1),) = geometry.move_boxes([[(10, 8, 16, 20)]])[0].tolist()
    for name, given, wanted in [
        ("XYXY", (10, 8, 16, 20), [x0, y0, x1, y1]),
        ("XYWH", (10, 8, 6, 12), [x0, y0, 3, 24]),
        ("CXCYWH", (13, 14, 6, 12), [x0 + 1.5, y0 + 12, 3, 24]),
    ]:
        (moved,) = geometry.move_boxes([Boxes([given], SimpleNamespace(name=name), (24, 40))])
        assert (moved.tolist(), moved.format.name, moved.canvas_size) == ([wanted], name, (48, 20))
    for name, canvas, message in (("XYWHR", (24, 40), "format XYWHR"), ("XYXY", (40, 24), "canvas")):
        with pytest.raises(ValueError, match=message):
            geometry.move_boxes([Boxes([(0, 0, 1, 1)], SimpleNamespace(name=name), canvas)])


@pytest.mark.parametrize("crop", [PaddedCrop((8, 16)), Letterbox(), Letterbox(2), CenterCrop(1, 2)])
def test_a_turn_distorts_nothing_in_a_tensor_that_is_not_square(crop):
    ((_, _, geometry),) = loader([saved(PIXELS)] * 16, crop=crop, size=(8, 16), turn=True, geometry=True)
    across, down = abs(geometry.matrices[:, :2, :2]).sum(axis=2).T
    assert len(set(geometry.turns)) == 4 and np.allclose(across, down)


def test_a_reduced_image_lies_on_its_mask(device):
    ramp = np.broadcast_to(np.arange(0, 254, 2, np.uint8), (101, 127))
    target = Target([saved(ramp)] * 16, filter="bilinear")
    options = {"crop": RandomCrop((0.4, 1)), "size": 12, "channels": 1, "reduce": "auto", "device": device}
    ((images, masks),) = loader([saved(ramp, "JPEG", quality=100)] * 16, targets=target, **options)
    assert 0 < (images[:, 0] - masks)[..., 1:-1].mean((1, 2)).abs().max() < 0.4


def failures_of(files, device="cpu", **options):
    """The first value of each good target, and the cause of each bad one."""
    target = Target(files, **options)
    made = loader([saved(PIXELS)] * len(files), targets=target, errors="skip", device=device)
    with warnings.catch_warnings(action="ignore"):
        ((_, masks),) = made
    assert masks.dtype == options.get("dtype", masks.dtype)
    return masks[..., 0, 0].tolist(), {at: error.cause for at, error in made.failures.items()}


def filled(value, dtype=np.uint8):
    return np.full((24, 40, *np.shape(value)), value, dtype)


def test_classes_are_never_changed(device):
    files = [saved(filled(5), palette=True), saved(filled((7, 7, 7))), saved(filled((128, 0, 0)))]
    found, causes = failures_of(files, device, channels=1)
    assert found == [5, 7] and "has colours" in causes[2]
    colour = list(Image.open(io.BytesIO(files[0])).convert("RGB").getpixel((0, 0)))
    assert failures_of(files, device, channels=3) == ([colour, [7, 7, 7], [128, 0, 0]], {})
    files = [saved(filled(each, np.uint16)) for each in (255, 26001, 33000)]
    found, causes = failures_of(files, device, dtype=torch.int16)
    assert found == [255, 26001] and "33,000, which torch.int16 cannot hold" in causes[2]
    assert failures_of(files, device, dtype=torch.uint8)[0] == [255]
    assert failures_of(files, device, dtype=torch.uint8, scale=0.009)[0] == [2, 234]


@pytest.mark.parametrize("filter", ["nearest", "bilinear"])
def test_a_target_s_values_do_not_depend_on_its_format(filter):
    bits = filled(True, bool)
    files = [
        saved(bits),
        saved(bits, "TIFF"),
        b"P5 40 24 20 " + bytes([5] * 960),
        b"P5 40 24 999 " + b"\1\2" * 960,
    ]
    ((_, masks),) = loader([saved(PIXELS)] * 4, targets=Target(files, filter=filter), fallback="pillow")
    assert masks[:, 0, 0].tolist() == pytest.approx([1, 1, 5, 258])


@pytest.mark.parametrize("filter", ["nearest", "bilinear"])
def test_a_target_s_fill_is_its_value_in_the_tensor(device, filter):
    target = Target([saved(filled(200))], fill=-1, scale=0.001, mean=0.1, std=0.3, filter=filter)
    ((_, masks),) = loader([saved(PIXELS)], targets=target, crop=Letterbox(), size=20, device=device)
    assert masks[0, 0, 0] == -1 and masks[0, 10, 10].item() == pytest.approx(1 / 3)


def test_a_target_of_another_shape_is_bad_unless_it_is_to_be_stretched():
    files = [saved(filled(1)[::3, ::3]), saved(filled(2)[:9])]
    found, causes = failures_of(files)
    assert found == [1] and "(9, 40) has another shape than its image's (24, 40)" in causes[1]
    assert failures_of(files, stretch=True) == ([1, 2], {})


def test_torchvision_transforms_that_would_spoil_a_batch_are_refused():
    def named(name, *parts):
        members = {"__module__": "torchvision.transforms.v2", "__call__": None, "transforms": parts}
        return type(name, (), members)()

    transform = named("Compose", named("RandomApply", named("ColorJitter")), named("CenterCrop"))
    loader([b""], transform=transform, targets=[b""])
    with pytest.raises(ValueError, match="ColorJitter expects values from 0 to 1"):
        loader([b""], transform=transform, mean=0.5)
    with pytest.raises(ValueError, match="CenterCrop would show another area"):
        loader([b""], transform=transform, targets=Target([b""], size=3))


def test_what_is_no_picture_is_named():
    np.save(file := io.BytesIO(), CLASSES)
    for given, message in [
        (file.getvalue(), "a NumPy file"),
        (tar([("a.png", b"")]), "a tar archive.*Shards"),
        (CLASSES, "not an array of pixels"),
    ]:
        for files in ([given], iter([given])):
            with pytest.raises((image.DecodeError, TypeError), match=message):
                list(loader(files))


def test_the_padded_crops():
    sizes, random = np.array([(32, 10)] * 400), np.random.default_rng(0)
    regions = PaddedCrop(32, 4)(sizes, random)
    assert set(regions[:, 0]) == set(range(-4, 5)) and set(regions[:, 1]) == set(range(-18, -3))
    assert (regions[:, 2:] - regions[:, :2] == 32).all()
    assert Letterbox(2)(np.array([(10, 8), (10, 40)]), random).tolist() == [[0, -6, 10, 14], [-5, 0, 15, 40]]


def test_a_transform_gets_the_batch_and_leaves_torch_s_generator_alone(device):
    def transform(images, masks):
        assert images.device.type == device
        return images.flip(-1) + torch.rand((), device=device), masks.flip(-1)

    made = loader(
        [saved(PIXELS)], targets=[saved(CLASSES)], size=(24, 40), transform=transform, device=device
    )
    before, ((first, masks), (second, _)) = torch.get_rng_state(), (*made, *made)
    assert masks[0].tolist() == CLASSES[:, ::-1].tolist() and not torch.equal(first, second)
    assert torch.equal(before, torch.get_rng_state())


def test_torchvision_transforms_move_the_masks_too(device):
    v2 = pytest.importorskip("torchvision.transforms.v2", reason="needs torchvision")
    transform = v2.Compose([v2.RandomVerticalFlip(1), v2.Normalize([1] * 3, [2] * 3)])
    options = {"targets": {"a": [saved(CLASSES)]}, "size": (24, 40), "transform": transform, "device": device}
    ((images, masks),) = loader([saved(PIXELS)], **options)
    assert (
        type(images) is type(masks["a"]) is torch.Tensor and masks["a"][0].tolist() == CLASSES[::-1].tolist()
    )
    assert_near(images[0].cpu().numpy(), (PIXELS[::-1].transpose(2, 0, 1) - 1.0) / 2)


def test_patches_of_slides_with_their_masks(device, tmp_path):
    slides, masks = [PIXELS, PIXELS[::-1]], [CLASSES, CLASSES[::-1]]
    (path := tmp_path / "a.tif").write_bytes(tiff(slides[0], tile=(16, 16)))
    regions = [[(0, 0, 16, 16), (3, 20, 23, 40), (9, 9, 25, 25)], [(8, 5, 24, 21)], [(0, 0, 16, 16)]]
    patches = Patches([path, image.open_slide(tiff(slides[1])), tmp_path / "absent.tif"], regions)
    palette = {"colormap": np.random.default_rng(0).integers(0, 65536, (3, 256), np.uint16)}
    target = Target(Patches([tiff(masks[0], **palette), tiff(masks[1]), b""], regions), fill=255)
    made = loader(patches, patches.slide_numbers, targets=target, errors="skip", device=device, **EVERYTHING)
    with pytest.warns(BadFileWarning):
        ((images, found, labels, geometry),) = made
    assert labels.tolist() == [0, 0, 1] and "not inside level 0" in made.failures[2].cause
    assert type(made.failures[4]) is FileNotFoundError

    def cut(pictures):
        rows = zip(labels.tolist(), patches.regions[geometry.indices], strict=True)
        return [pictures[slide][y0:y1, x0:x1] for slide, (y0, x0, y1, x1) in rows]

    assert_near(images.cpu().numpy(), expected(cut(slides), geometry, 0, resized))
    assert_near(found.cpu().numpy(), expected(cut(masks), geometry, 255)[:, 0], 0)
    ((images, _),) = loader(Patches(path, [(-2, 0, 24, 40)], fill=255), scale=None, device=device)
    assert_near(
        images[0].cpu().numpy(), framed(PIXELS, (-2, 0, 24, 40), SIZE, 0, (0, 0), 255, resized) / 255, 1e-4
    )


def test_pillow_decodes_other_formats_only_if_asked(device):
    files = [
        saved(PIXELS, "WEBP", 3, lossless=True),
        saved(PIXELS, "BMP"),
        saved(PIXELS, "GIF"),
        saved(PIXELS),
    ]
    masks = [
        saved(CLASSES, "GIF", palette=True, optimize=False),
        saved(CLASSES, "BMP"),
        *[saved(CLASSES)] * 2,
    ]
    for file, name in zip(files, ("WebP", "BMP", "GIF"), strict=False):
        with pytest.raises(image.DecodeError, match=f'this is a {name} file.*`fallback="pillow"`'):
            list(loader([file]))
    options = {"fallback": "pillow", "errors": "skip", "orient": True, "size": (24, 40), "device": device}
    made = loader([*files, files[1][:99], b"%!PS-Adobe"], targets=[*masks, *masks[2:]], **options)
    with pytest.warns(BadFileWarning):
        ((images, found),) = made
    pictures = [PIXELS[::-1, ::-1], PIXELS, np.array(Image.open(io.BytesIO(files[2])).convert("RGB")), PIXELS]
    assert_near(images.cpu().numpy(), np.transpose(pictures, (0, 3, 1, 2)), 0)
    assert_near(found.cpu().numpy(), [CLASSES[::-1, ::-1], *[CLASSES] * 3], 0)
    assert made.fallbacks == {"WEBP": 1, "BMP": 2, "GIF": 2}
    assert [error.kind for error in made.failures.values()] == ["damaged", "unsupported"]
    with pytest.raises(image.DecodeError, match="too large"):
        list(loader(files[:1], fallback="pillow", limits=image.Limits(decoded_bytes=999)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"targets": [b"", b""]}, "there are 1 files, but 2 in targets"),
        ({"targets": "masks"}, "targets must be a sequence"),
        ({"targets": [b""], "crop": Letterbox()}, "each target needs a value"),
        ({"targets": Target([b""], fill=-1, dtype=torch.uint8)}, "from 0 to 255"),
        ({"targets": Target([b""], upright=True)}, "orient=True"),
        ({"targets": Target([b""], dtype=torch.bool)}, "use torch.uint8"),
        ({"turn": True}, "would distort"),
        ({"fallback": True}, 'None or "pillow"'),
        ({"transform": [abs]}, "transform must be a function"),
    ],
)
def test_wrong_options_are_refused_at_once(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        loader([b""], **options)


STAINS, SQUARE = picture(3, (24, 40, 5)), [(2, 19, 18, 35)]


def only(patches, **options):
    ((images, *others),) = loader(patches, **{"size": 16} | options)
    return images.cpu().numpy(), others[0].cpu().numpy()


def test_channels_that_are_pages_are_joined(device):
    planes = np.stack([STAINS, ~STAINS]).transpose(0, 3, 1, 2)
    names = {"axes": "ZCYX", "Channel": {"Name": list("abcde")}}
    data = tiff(planes, ome=True, metadata=names, photometric="minisblack", tile=(16, 16))
    whole = planes[:, :, 2:18, 19:35]
    for choice, channels, wanted in (
        ({}, 5, whole[0]),
        ({"channel": ["e", 0, "b"], "z": 1}, 3, whole[1, [4, 0, 1]]),
        ({"channel": "c"}, 3, whole[0, [2, 2, 2]]),
        ({"page": [6, 1]}, 2, whole[::-1, 1]),
    ):
        assert_near(only(Patches(data, SQUARE * 2, **choice), channels=channels, device=device)[0][1], wanted)
    with pytest.raises(
        image.DecodeError, match=r"5 pages of channels do not fit the tensor's 3.*`channels=5`"
    ):
        only(Patches(data, SQUARE))
    with pytest.raises(image.DecodeError, match=r"slide 0 of files.*no channel is named 'f'"):
        only(Patches(data, SQUARE, channel="f"))
    with pytest.raises(image.DecodeError, match="only pages of one channel"):
        only(Patches(tiff(PIXELS), SQUARE, page=[0, 0]))


def test_what_a_slide_leaves_out_is_white_but_not_in_its_masks():
    tiles = iter([PIXELS[:16, :16], None])
    sparse = tiff(tiles, shape=(16, 32, 3), dtype="u1", tile=(16, 16), photometric="rgb")
    clear = tiff(np.dstack([PIXELS[:16, :32], np.uint8(np.arange(512).reshape(16, 32) % 32 < 16)]))
    regions = [[(0, 8, 16, 24)]] * 2
    images, masks = only(Patches([sparse, clear], regions), targets=Patches([sparse] * 2, regions))
    assert (images[..., 8:] == 255).all() and not masks[..., 8:].any()
    assert (images[..., :8] == PIXELS[:16, 8:16].transpose(2, 0, 1)).all()


def test_the_loaders_fill_pads_patches(device):
    regions, color = [(-3, 30, 13, 46), (20, -5, 36, 11), *SQUARE, (24, 0, 40, 16)], (1, 2, 3)
    masks = Target(Patches(tiff(CLASSES), regions), fill=-1)
    with pytest.warns(BadFileWarning, match="lies outside level 0"):
        found = only(Patches(tiff(PIXELS), regions), targets=masks, fill=color, errors="skip", device=device)
    padded = np.full((4, 56, 72), np.reshape((*color, -1), (4, 1, 1)))
    padded[:, 16:40, 16:56] = np.dstack([PIXELS, CLASSES]).transpose(2, 0, 1)
    wanted = np.array([padded[:, y0:y1, x0:x1] for y0, x0, y1, x1 in np.add(regions[:3], 16)])
    assert_near(found[0], wanted[:, :3])
    assert_near(found[1], wanted[:, 3], 0)


def test_crops_of_the_tensors_size_keep_their_samples(device):
    options = EVERYTHING | {"crop": PaddedCrop(16, 6), "size": 16, "device": device}
    ((images, _, geometry),) = loader(Patches(tiff(PIXELS), [(0, 0, 24, 40)] * 16), **options)
    assert_near(images.cpu().numpy(), expected([PIXELS] * 16, geometry, size=(16, 16)), 0)


def test_patches_are_reduced_as_they_are_decoded():
    tifffile.imwrite(file := io.BytesIO(), PIXELS, tile=(16, 16), compression="jpeg")
    slide, regions = image.open_slide(file), [(0, 8, 16, 24), (3, 1, 18, 16)]
    images, _ = only(Patches(slide, regions), reduce=1, size=8)
    spans = (0, 8), (-0.5, 7)  # The second patch starts in the middle of a reduced pixel.
    for found, part, span in zip(images, slide.read_regions(regions, reduce=1), spans, strict=True):
        assert_near(found, resized(part, (8, 8), span, span))


def test_bad_slides_and_rows_are_named(tmp_path):
    (flat := tmp_path / "flat.tif").write_bytes(tiff(PIXELS))
    with tifffile.TiffWriter(deep := tmp_path / "deep.tif") as writer:
        writer.write(PIXELS.repeat(2, 0).repeat(2, 1), tile=(16, 16), metadata=None)
        writer.write(PIXELS, tile=(16, 16), subfiletype=1, metadata=None)
    with pytest.warns(BadFileWarning, match=r"flat\.tif, region .*there is no level 1"):
        _, indices = only(Patches(np.array([str(flat), str(deep)]), [SQUARE] * 2, 1), errors="skip")
    assert indices.tolist() == [1]
    with pytest.raises(ValueError, match=r"regions of .*flat\.tif .* row 1 is \(5, 5, 5, 9\)"):
        Patches([deep, image.open_slide(flat)], [SQUARE, [*SQUARE, (5, 5, 5, 9)]])
    with tifffile.TiffFile(deep) as file:
        cut = np.frombuffer(deep.read_bytes()[: file.pages[1].offset + 5], np.uint8)
    with pytest.raises(image.DecodeError, match="partial=True opens"):
        only(Patches(cut, SQUARE))
    assert only(Patches(cut, SQUARE), partial=True)[0].shape == (1, 3, 16, 16)
