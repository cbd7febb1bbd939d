import collections
import gc
import itertools
import os
import threading
import time
import types
from concurrent.futures import CancelledError

import imagecodecs
import numpy as np
import pytest
from harness import BACKENDS, wait_for_python
from image import pngs
from image.dicoms import dicom
from image.peers import htj2k
from image.samples import picture
from image.slides import pyramid
from pydicom import uid

from inbounds import image

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("torch_has_the_device")

from inbounds.plugins.loader.files import ReadFiles  # noqa: E402
from inbounds.plugins.torch import BadFileWarning, CenterCrop, ImageLoader, RandomCrop  # noqa: E402

PICTURES = [picture(seed, (40 + seed, 64 - seed, 3)) for seed in range(10)]
FILES = [(imagecodecs.jpeg8_encode if n % 2 else htj2k)(pixels) for n, pixels in enumerate(PICTURES)]
DECODED = [imagecodecs.jpeg8_decode(FILES[n]) if n % 2 else pixels for n, pixels in enumerate(PICTURES)]
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def loader(files=FILES, labels=None, **options):
    return ImageLoader(files, labels, **{"batch_size": 4, "size": 16, "device": "cpu", **options})


def resized(pixels):
    planes = torch.tensor(pixels.copy()).permute(2, 0, 1)[None] / 255
    return torch.nn.functional.interpolate(planes, (16, 16), mode="bilinear", antialias=True)[0]


def is_near(actual, expected, tolerance=1e-4):
    return actual.shape == expected.shape and (actual.cpu().float() - expected).abs().max() < tolerance


def indices_of(batches):
    """Having checked that each image is the one that its index names."""
    found = []
    for images, indices in batches:
        assert is_near(images, torch.stack([resized(DECODED[index]) for index in indices.tolist()]))
        found.append(indices.tolist())
    return found


def our_threads():
    return [each for each in threading.enumerate() if each.name.startswith(("inbounds-read", "inbounds-de"))]


@pytest.mark.parametrize(
    ("dtype", "channels_last", "tolerance"), [(torch.float32, False, 1e-4), (torch.bfloat16, True, 0.02)]
)
def test_normalised_batches_with_their_labels(device, tmp_path, dtype, channels_last, tolerance):
    (path := tmp_path / "é 1.JPG").write_bytes(FILES[1])
    files, targets = [FILES[0], path, str(path), *FILES[3:]], np.arange(20.0).reshape(10, 2)
    options = {"dtype": dtype, "channels_last": channels_last, "mean": MEAN, "std": STD}
    batches = list(made := loader(files, targets, device=device, **options))
    assert len(made) == len(batches) == 3
    layout = torch.channels_last if channels_last else torch.contiguous_format
    for images, labels in batches:
        assert images.device.type == labels.device.type == device
        assert images.dtype == dtype and images.is_contiguous(memory_format=layout)
    images, labels = map(torch.cat, zip(*batches, strict=True))
    expected = torch.stack([resized(DECODED[index]) for index in (0, 1, 1, *range(3, 10))])
    mean, std = (torch.tensor(each)[:, None, None] for each in (MEAN, STD))
    assert is_near(images, (expected - mean) / std, tolerance)
    assert labels.tolist() == targets.tolist()


@pytest.mark.parametrize("kind", ["bytes", "paths", "large paths"])
def test_dicom_and_tiff_files_are_cropped_like_any_other(device, tmp_path, monkeypatch, kind):
    makers = (
        lambda pixels: dicom(pixels[None]),
        lambda pixels: dicom(pixels[None], uid.HTJ2KLossless),
        lambda pixels: pyramid([pixels], 34712, htj2k),
        htj2k,
    )
    files, seen = [makers[n % 4](pixels) for n, pixels in enumerate(PICTURES)], []
    files[9] = files[9][:-300]
    if kind != "bytes":
        for n, data in enumerate(files):
            files[n] = tmp_path / str(n)
            files[n].write_bytes(data)
    if kind == "large paths":
        monkeypatch.setattr("inbounds.plugins.loader.api._MAX_BYTES_READ_FOR_A_PART", 100)

    def crop(sizes, random):
        seen.extend(sizes.tolist())
        return np.hstack([sizes // 4, sizes])

    made = loader(files, device=device, crop=crop, sampler=[*range(10)] * 3, batch_size=30, errors="skip")
    with pytest.warns(BadFileWarning, match="truncated"):
        ((images, indices),) = made
    assert indices.tolist() == [*range(9)] * 3 and seen[:9] == [list(each.shape[:2]) for each in PICTURES[:9]]
    expected = [resized(each[len(each) // 4 :, each.shape[1] // 4 :]) for each in PICTURES[:9]]
    assert is_near(images, torch.stack(expected * 3))


def test_dicom_frames_are_chosen_and_rescaled(device):
    frames = np.random.default_rng(0).integers(0, 4096, (2, 16, 16)).astype(np.uint16)
    file = dicom(frames, bits=12, RescaleSlope=2, RescaleIntercept=-1024)
    ((images, _),) = loader([file], device=device, frame=1, rescale=True, channels=1, scale=1)
    assert is_near(images[0, 0], torch.tensor(frames[1] * 2.0 - 1024).float(), 1e-2)
    with pytest.raises(image.DecodeError, match=r"^files\[0\]: .*it has 2 frames"):
        list(loader([file], device=device))


def test_png_files_give_colours_or_indices_from_paths(device, tmp_path):
    file, indices = pngs.made(0, (16, 16), pngs.PALETTE, 4)
    (path := tmp_path / "a.png").write_bytes(file)
    ((images, _),) = loader([path, FILES[0]], device=device)
    assert is_near(images, torch.stack([resized(imagecodecs.png_decode(file)), resized(PICTURES[0])]))
    ((masks, _),) = loader([path], device=device, stored=True, channels=1, scale=1)
    assert is_near(masks[0, 0], torch.tensor(indices[..., 0]).float())


def test_masks_keep_their_classes(device):
    file, indices = pngs.made(0, (48, 48), pngs.PALETTE, 4)
    options = {"device": device, "channels": 1, "dtype": torch.uint8}
    ((stored, _),) = loader([file], stored=True, **options)
    ((grey, _),) = loader([pngs.pillow(indices[..., 0])], filter="nearest", **options)
    assert stored[0, 0].tolist() == grey[0, 0].tolist() == indices[1::3, 1::3, 0].tolist()


def test_integers_keep_their_range():
    ((images, _),) = loader(FILES[:1], size=(40, 64), dtype=torch.uint8)
    assert (images[0].permute(1, 2, 0).numpy() == PICTURES[0]).all()


def test_each_epoch_has_its_own_order(device):
    made = loader(device=device, shuffle=True, seed=1)
    first, second = indices_of(made), indices_of(made)
    assert first != second and sorted(itertools.chain(*second)) == list(range(10))
    resumed = loader(shuffle=True, seed=1, drop_last=True)
    resumed.set_epoch(1)
    assert indices_of(resumed) == second[:2] and len(resumed) == 2


class Column:
    """As one of a shuffled pandas table: `[name]` is not the row at that place."""

    def __init__(self, rows):
        self.iloc = rows

    def __len__(self):
        return len(self.iloc)

    def __getitem__(self, name):
        return self.iloc[::-1][name]

    def __array__(self, dtype=None, copy=None):
        return np.array(self.iloc)


@pytest.mark.parametrize(
    "labels", [Column(range(10)), np.arange(9, -1, -1)[::-1], list(torch.arange(10))], ids=range(3)
)
def test_images_stay_with_their_labels_whatever_holds_them(labels):
    assert indices_of(loader(Column(FILES), labels, batch_size=10)) == [list(range(10))]


def test_labels_may_be_a_list_of_tensors():
    ((_, labels),) = loader(labels=list(torch.eye(10)), batch_size=10)
    assert torch.equal(labels, torch.eye(10))


def test_torch_seeds_it():
    seeds = [torch.manual_seed(seed) and loader().seed for seed in (3, 3, 4)]
    assert seeds[0] == seeds[1] != seeds[2]


def test_samplers():
    for rank in range(2):
        sampler = torch.utils.data.DistributedSampler(FILES, 2, rank)
        made = loader(sampler=sampler)
        assert list(itertools.chain(*indices_of(made))) == list(sampler) and len(made) == 2
    with pytest.raises(IndexError, match="index 10, but there are 10 files"):
        iter(loader(sampler=[0, 10]))
    for wrong in ([[0, 1]], [0.5]):
        with pytest.raises(TypeError, match="indices, one at a time"):
            iter(loader(sampler=wrong))
    assert list(loader([])) == []


def test_habits_from_torchvision_are_explained():
    with pytest.raises(ValueError, match="the size is the loader's own option"):
        RandomCrop(224)
    with pytest.raises(TypeError, match=r"files\[1\] must be a path or bytes, not tuple"):
        list(loader([bytearray(FILES[0]), ("a.jpg", 0)], errors="skip"))


def test_crops_and_flips_are_applied_and_repeatable(device):
    regions = []

    def crop(sizes, random):
        regions.extend(chosen := RandomCrop()(sizes, random).tolist())
        return chosen

    options = {"device": device, "flip": True, "seed": 0}
    images = torch.cat([images for images, _ in loader(crop=crop, prefetch=1, **options)])
    expected = [resized(each[y0:y1, x0:x1]) for each, (y0, x0, y1, x1) in zip(DECODED, regions, strict=True)]
    plain = [is_near(*pair) for pair in zip(images, expected, strict=True)]
    mirrored = [is_near(one.flip(2), other) for one, other in zip(images, expected, strict=True)]
    assert any(plain) and any(mirrored) and np.logical_or(plain, mirrored).all()
    again = loader(crop=RandomCrop(), prefetch=3, **options)
    assert [torch.equal(torch.cat([batch[0] for batch in again]), images) for _ in range(2)] == [True, False]


def test_crops_lie_inside_and_have_their_shapes():
    random = np.random.default_rng(0)
    sizes = np.vstack([random.integers(1, 9, (500, 2)), [(1, 9000), (9000, 1)]])
    for crop in (RandomCrop(), RandomCrop((1, 1), (3, 3)), CenterCrop(), CenterCrop(0.01, 2)):
        corners, ends = np.hsplit(crop(sizes, random), 2)
        assert ((corners >= 0) & (corners < ends) & (ends <= sizes)).all()
    assert CenterCrop()(np.array([(256, 512)]), random).tolist() == [[16, 144, 240, 368]]
    assert RandomCrop((0.9, 1))(np.array([(30, 900)]), random).tolist() == [[0, 430, 30, 470]]
    y0, x0, y1, x1 = RandomCrop((0.1, 0.5))(np.full((4000, 2), 1000), random).T / 1000
    areas, ratios = (y1 - y0) * (x1 - x0), (x1 - x0) / (y1 - y0)
    np.testing.assert_allclose(np.quantile(areas, (0, 0.5, 1)), (0.1, 0.3, 0.5), atol=0.01)
    np.testing.assert_allclose(np.quantile(ratios, (0, 0.5, 1)), (3 / 4, 1, 4 / 3), atol=0.02)
    np.testing.assert_allclose(np.quantile(x0 / (1 - x1 + x0), (0, 0.5, 1)), (0, 0.5, 1), atol=0.03)


@pytest.fixture
def spoilt(tmp_path):
    """Files 1, 4 to 7 and 9 are bad."""
    (page := tmp_path / "page.jpg").write_text("<html>Not found</html>")
    bad = {1: page, 4: tmp_path / "absent.jpg", 5: FILES[5][:-200], 6: b"", 7: tmp_path, 9: FILES[8][:300]}
    return [bad.get(index, file) for index, file in enumerate(FILES)]


@pytest.mark.parametrize("holder", [list, np.array, lambda paths: Column(np.array(paths))], ids=range(3))
def test_many_paths_are_read_together_and_fail_alone(device, spoilt, tmp_path, holder):
    paths = [each if isinstance(each, os.PathLike) else tmp_path / str(n) for n, each in enumerate(spoilt)]
    for path, given in zip(paths, spoilt, strict=True):
        if path is not given:
            path.write_bytes(given)
    os.truncate(paths[9], 1 << 32)
    thrice = {"sampler": [*range(10)] * 3, "batch_size": 30}
    made = loader(holder(list(map(str, paths))), device=device, errors="skip", **thrice)
    with pytest.warns(BadFileWarning):
        assert indices_of(made) == [[0, 2, 3, 8] * 3]
    assert {n: error.filename for n, error in made.failures.items()} == {
        n: str(paths[n]) for n in (1, 4, 5, 6, 7, 9)
    }
    assert type(made.failures[4]) is FileNotFoundError and type(made.failures[7]) is IsADirectoryError
    assert "the limit is 4 GiB" in made.failures[9].cause


def test_a_data_set_s_own_read_error_is_a_bad_file():
    class Archive(list):
        def __getitem__(self, index):
            if index == 1:
                raise OSError(5, "Input/output error")
            return super().__getitem__(index)

    with pytest.warns(BadFileWarning, match=r"Input/output error: 'files\[1\]'"):
        assert indices_of(loader(Archive(FILES[:3]), errors="skip")) == [[0, 2]]


def test_a_bad_file_raises_by_name_in_its_turn(spoilt):
    with pytest.raises(image.DecodeError, match=r"^\S*page\.jpg: unsupported"):
        list(loader(spoilt))
    with pytest.raises(FileNotFoundError, match=r"absent\.jpg"):
        list(loader(spoilt[4:]))
    batches = iter(loader([*FILES[:5], b""]))
    assert indices_of([next(batches)]) == [[0, 1, 2, 3]]
    with pytest.raises(image.DecodeError, match=r"^files\[5\]: truncated"):
        next(batches)
    assert not our_threads()


def test_bad_files_are_skipped_and_reported_once(device, spoilt):
    made = loader(spoilt, device=device, errors="skip", crop=lambda sizes, _: np.hstack([0 * sizes, sizes]))
    with pytest.warns(BadFileWarning) as caught:
        assert indices_of(made) == indices_of(made) == [[0, 2, 3], [8]]
    reports = [each for each in caught if each.category is BadFileWarning]
    names = "page.jpg", "absent.jpg", "files[5]", "files[6]", spoilt[7].name, "files[9]"
    assert all(name in str(each.message) for name, each in zip(names, reports, strict=True))
    assert list(made.failures) == [1, 4, 5, 6, 7, 9] and reports[0].filename == __file__


@pytest.mark.filterwarnings("ignore:left out")
def test_bad_files_are_replaced(device, spoilt):
    first, second = indices_of(loader(spoilt, device=device, errors="replace", batch_size=5))
    assert (len(first), set(first), second) == (5, {0, 2, 3}, [8] * 5)
    with pytest.raises(FileNotFoundError, match="none to replace it with"):
        list(loader(spoilt[4:8], errors="replace"))


@pytest.mark.filterwarnings("ignore:left out")
def test_a_batch_with_no_good_file_borrows_from_its_neighbours_even_when_resumed():
    files = [b"", b"", *FILES[2:6], b""]
    made, batches, states = loader(files, errors="replace", batch_size=2), [], []
    for batch in made:
        batches, states = batches + indices_of([batch]), [*states, made.state_dict()]
    assert batches == [[2, 3], [2, 3], [4, 5], [4]] and list(made.failures) == [0, 1, 6]
    for done, state in enumerate(states, 1):
        made.load_state_dict(state)
        assert indices_of(made) == batches[done:]


@pytest.mark.filterwarnings("ignore:left out")
@pytest.mark.parametrize("errors", ["skip", "replace"])
def test_a_bad_file_leaves_the_ranks_of_a_sampler_in_step(errors):
    files = [*FILES[:5], b""]
    for rank in range(2):
        sampler = torch.utils.data.DistributedSampler(files, 2, rank, shuffle=False)
        last = [4] if rank == 0 else [1] * (errors == "replace")
        made = loader(files, sampler=sampler, batch_size=2, errors=errors)
        assert [indices.tolist() for _, indices in made] == [[rank, rank + 2], last]


class Endless:
    """More files than any loop here takes. It notes which were asked for."""

    def __init__(self):
        self.asked = set()

    def __len__(self):
        return 100_000

    def __getitem__(self, index):
        self.asked.add(index)
        return FILES[index % 10]


def test_it_works_ahead_but_not_far(monkeypatch):
    done, real = threading.Semaphore(0), ReadFiles.decode
    monkeypatch.setattr(ReadFiles, "decode", lambda *a, **k: (real(*a, **k), done.release())[0])
    for _ in loader(files := Endless(), readers=3, prefetch=2):
        assert all(done.acquire(timeout=60) for _ in range(3))
        break
    assert not done.acquire(blocking=False) and 12 <= len(files.asked) <= 24


def test_leaving_early_stops_the_kernels_of_later_batches(monkeypatch):
    flags, stopped, real = np.zeros(3, np.int32), [], ReadFiles.decode

    def slow_but_for_the_first(read, *args):
        if read.files.contents[0] != FILES[0]:
            try:
                wait_for_python.forall(1)(flags, BACKENDS["cpu"].patience)
            except CancelledError:
                stopped.append(True)
                raise
        return real(read, *args)

    monkeypatch.setattr(ReadFiles, "decode", slow_but_for_the_first)
    for _ in loader(FILES[:8], prefetch=1):
        while not flags[0]:
            time.sleep(0.001)
        break
    assert stopped == [True] and not our_threads()


def test_leaving_early_leaves_no_thread(device):
    made = loader(Endless(), device=device)
    gc.disable()
    try:
        for _ in made:
            assert our_threads()
            break
        assert not our_threads()
        with pytest.raises(ZeroDivisionError):
            for _ in made:
                raise ZeroDivisionError
        assert not our_threads()
    finally:
        gc.enable()
    assert indices_of([next(iter(made))]) == [[0, 1, 2, 3]]


@pytest.mark.gpu
def test_a_batch_outlives_the_steps_that_are_queued_on_it():
    copies = []
    for images, indices in loader(device="cuda", sampler=list(range(10)) * 8):
        torch.cuda._sleep(20_000_000)
        copies.append((images.clone(), indices.clone()))
    assert len(indices_of(copies)) == 20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"files": "folder"}, "a sequence of paths or bytes, not str"),
        ({"files": set(FILES)}, "not set"),
        ({"labels": [1, 2]}, r"10 files, but the labels have the shape \(2,\)"),
        ({"labels": ["cat"] * 10}, "labels must be numbers"),
        ({"shuffle": True, "sampler": [0]}, "only one of"),
        ({"crop": "random"}, "RandomCrop"),
        ({"crop": RandomCrop}, r"a RandomCrop\(\)"),
        ({"mean": (0, 1)}, "2 values for 3 channels"),
        ({"dtype": "float16"}, "one of torch's"),
        ({"errors": "ignore"}, '"raise" or "skip" or "replace"'),
        ({"size": None}, "size must be"),
        ({"batch_size": 0}, "at least 1"),
    ],
)
def test_wrong_options_are_refused_at_once(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        loader(**options)


@pytest.mark.parametrize(
    ("options", "whites"),
    [
        ({}, [1, 1, 1]),
        ({"mean": 0.5, "std": 0.25}, [2, 2, 2]),
        ({"dtype": torch.uint8}, [255, 255, 255]),
        ({"dtype": torch.uint8, "mean": 55, "std": (2, 2, 2)}, [100, 100, 100]),
        ({"dtype": torch.int32}, [255, 4095, 65535]),
        ({"scale": 1}, [255, 4095, 65535]),
    ],
)
def test_the_default_scale_follows_each_file_s_depth(device, options, whites):
    files = [
        image.encode(np.full((16, 16), 2**bits - 1, np.uint16), "htj2k", bits=bits) for bits in (8, 12, 16)
    ]
    ((images, _),) = loader(files, device=device, **options)
    assert is_near(images, torch.tensor(whites).reshape(3, 1, 1, 1).expand(3, 3, 16, 16))


@pytest.mark.parametrize(("dtype", "white"), [(torch.uint8, 255), (torch.float32, 1)])
def test_the_default_scale_maps_the_whole_range_of_signed_samples(device, dtype, white):
    steps = np.tile(np.arange(16) / 15, (16, 1))
    file = image.encode((steps * 65535 - 32768).round().astype(np.int16), "htj2k")
    ((images, _),) = loader([file], device=device, dtype=dtype)
    assert is_near(images, torch.tensor(steps * white).expand(1, 3, 16, 16))


def test_partial_serves_cut_files():
    files = [each[: len(each) * 9 // 10] for each in FILES[:2]]
    with pytest.raises(image.DecodeError, match="truncated"):
        list(loader(files))
    ((images, _),) = loader(files, partial=True)
    assert is_near(images, torch.stack([resized(image.decode(each, partial=True)) for each in files]))


def test_color_overrules_the_files():
    ((images, _),) = loader(FILES[:1], color="ycbcr")
    assert is_near(images[0], resized(image.decode(FILES[0], color="ycbcr")))


def test_a_named_pipe_is_a_bad_file(tmp_path):
    os.mkfifo(pipe := tmp_path / "a.jpg")
    with pytest.warns(BadFileWarning, match="a.jpg"):
        assert indices_of(loader([FILES[0], pipe], errors="skip")) == [[0]]


def test_another_back_end_is_not_taken_for_cuda(monkeypatch):
    monkeypatch.setattr("inbounds.device", lambda name: "toy:0")
    with pytest.raises(ValueError, match="on the CPU or on CUDA, not on toy"):
        ImageLoader([], batch_size=1, size=8, device="toy")


def test_dicom_and_tiff_files(device, tmp_path):
    window = {"WindowCenter": 100, "WindowWidth": 90, "PhotometricInterpretation": "MONOCHROME1"}
    files = [dicom(np.moveaxis(PICTURES[0], 2, 0), **window), pyramid(PICTURES[1:2], 34712, htj2k), FILES[2]]
    (path := tmp_path / "a.dcm").write_bytes(files[0])
    ((images, _),) = loader([path, *files[1:]], device=device, frame=0, display=True)
    shown = image.read_dicom(path, frames=0, display=True).numpy()[0, ..., None].repeat(3, axis=2) * 255
    assert is_near(images, torch.stack(list(map(resized, (shown, *PICTURES[1:3])))))


@pytest.mark.parametrize(
    ("container", "read_seconds", "last_thread"),
    [(list, 1, "decoder"), (list, 9, "reader"), (collections.UserList, 1, "reader")],
)
def test_only_quick_reads_of_a_plain_list_move_to_the_decoders(
    monkeypatch, container, read_seconds, last_thread
):
    """The clock is made up, so that each decode takes ten seconds."""
    threads, read, clock = [], ImageLoader._read, threading.local()

    def tick():
        clock.now = getattr(clock, "now", 0) + 10
        return clock.now

    def timed_read(*args):
        threads.append(threading.current_thread().name)
        return read(*args)[0], read_seconds

    monkeypatch.setattr("inbounds.plugins.loader.api.time", types.SimpleNamespace(perf_counter=tick))
    monkeypatch.setattr(ImageLoader, "_read", timed_read)
    images = torch.cat([each for each, _ in loader(container(FILES), batch_size=1)])
    assert "reader" in threads[0] and last_thread in threads[-1]
    assert torch.allclose(images, torch.stack([resized(each) for each in DECODED]), atol=0.01)
