"""The loader's tar shards and iterables, their division among ranks, and resuming."""

import io
import itertools
import json
import tarfile
import threading

import numpy as np
import pytest
from plugins.loading import saved, tar

from inbounds import image
from inbounds.image.io.source import MemorySource
from inbounds.plugins.shards import archives
from inbounds.plugins.shards.braces import expand_braces
from inbounds.plugins.shards.contents import compacted, gather
from inbounds.plugins.shards.samples import Fields, read_samples
from inbounds.plugins.shards.table import Samples

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("torch_has_the_device")

from inbounds.plugins.loader import windows  # noqa: E402
from inbounds.plugins.loader.batches import Position  # noqa: E402
from inbounds.plugins.torch import BadFileWarning, ImageLoader, RandomCrop, SampleStream, Shards, Target  # noqa: E402

NOISE = np.random.default_rng(0).integers(0, 256, (6, 6, 3), np.uint8)
FILES = [saved(np.dstack([np.full((6, 6), n, np.uint8), NOISE[..., 1:]])) for n in range(40)]
"""The red of each is its number."""
COUNTS = 9, 2, 12


def loader(files, **options):
    return ImageLoader(files, **{"batch_size": 4, "size": 4, "device": "cpu", "scale": 1, **options})


def numbers(batches):
    """Having checked that each image is the one that its label names."""
    found = []
    for images, labels in batches:
        assert images[:, 0, 0, 0].round().tolist() == labels.tolist()
        found.append(labels.tolist())
    return found


def flat(batches):
    return list(itertools.chain(*numbers(batches)))


def members(samples, folder=""):
    for n in samples:
        yield from ((f"{folder}{n}.cls", b"%d\n" % n), (f"{folder}{n}.PNG", FILES[n]))


@pytest.fixture
def pattern(tmp_path):
    """Three shards of unequal lengths, of which the second is compressed."""
    for n, end in enumerate(itertools.accumulate(COUNTS)):
        data = tar(members(range(end - COUNTS[n], end)), "w:gz" if n == 1 else "w")
        (tmp_path / f"{n:02}.tar").write_bytes(data)
    return str(tmp_path / "{00..02}.tar")


@pytest.mark.parametrize(
    ("format", "mode", "folder"),
    [
        (tarfile.USTAR_FORMAT, "w", "./" + "a.b/" * 30),
        (tarfile.PAX_FORMAT, "w", "é" * 200 + "/"),
        (tarfile.GNU_FORMAT, "w", "x" * 700 + "/"),
        (tarfile.PAX_FORMAT, "w:gz", ""),
        (tarfile.GNU_FORMAT, "w:bz2", ""),
        (tarfile.USTAR_FORMAT, "w:xz", ""),
    ],
    ids=range(6),
)
def test_archives_of_every_kind_are_read_in_parts(tmp_path, monkeypatch, format, mode, folder):
    monkeypatch.setattr(archives, "PART_BYTES", 3072)
    monkeypatch.setattr(archives, "LOCAL_PART_BYTES", 3584)
    listed = [(folder + "d", {"type": tarfile.DIRTYPE}), ("README.md", b"x" * 9000), ("LICENSE", b"")]
    for n in range(7):
        listed += [(f"{folder}{n}.png", FILES[n] + bytes(1000 * n)), (f"{folder}._{n}.png", b"from macOS")]
        listed += [(f"{folder}{n}.npy", bytes(4000)), (f"{folder}{n}.cls", b"%d" % n)]
    data = tar(listed, mode, format, mtime=0.5 if format == tarfile.PAX_FORMAT else 0)
    (path := tmp_path / "a.tar").write_bytes(data + tar(members([7]), mode))
    for shard in (path, io.BytesIO(path.read_bytes())):
        assert numbers(loader(Shards(shard, label="cls"))) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert next(iter(loader(Shards(path))))[1] == [f"{folder}{n}" for n in range(4)]


def test_labels_and_targets_come_from_members(device, tmp_path):
    listed = []
    for n in range(3):
        listed += [
            (f"{n}.left.png", FILES[n]),
            (f"{n}.png", saved(np.full((6, 6), n, np.uint8), palette=True)),
        ]
        listed += [(f"{n}.txt", f"é{n}".encode()), (f"{n}.json", json.dumps({"class": n}).encode())]
        listed += [(f"{n}.cls", b"%d" % n)]
    (path := tmp_path / "a.tar").write_bytes(tar(listed))
    for options, expected in [
        ({"label": "txt"}, ["é0", "é1", "é2"]),
        ({"label": ["cls", "json"]}, [(n, {"class": n}) for n in range(3)]),
        ({"label": "json"}, [{"class": n} for n in range(3)]),
        ({"label": "json", "parse": lambda each: each["class"] / 2}, [0, 0.5, 1]),
    ]:
        made = loader(Shards(path, image="jpg;left.png", **options), targets=Target("png"), device=device)
        ((images, masks, labels),) = made
        assert images[:, 0, 0, 0].round().tolist() == masks[:, 0, 0].tolist() == [0, 1, 2]
        assert (labels.tolist() if "parse" in options else labels) == expected
    ((_, (masks, again)),) = loader(
        Shards(path, image="left.png"), targets=["png", "left.png"], device=device
    )
    assert masks.shape == (3, 4, 4) and again.shape == (3, 3, 4, 4)


def test_shards_at_urls_keep_their_secrets_and_are_counted_only_if_small(pattern, tmp_path, monkeypatch):
    pytest.importorskip("aiohttp")
    from http_server import Server

    with Server(tmp_path, query="key=secret") as server:
        url = server.url("N.tar").partition("?")[0].replace("N.tar", "{00..03}.tar?key=secret")
        made = loader(Shards(url, label="cls"), errors="skip")
        with pytest.warns(BadFileWarning, match="03.tar") as caught:
            assert flat(made) == list(range(23))
        shards = Shards(url.replace("..03", "..02"), label="cls", rank=1, world_size=2)
        assert flat(loader(shards)) == list(range(11, 23))
        monkeypatch.setattr("inbounds.plugins.loader.shards._MAX_FETCHED_TO_COUNT", 9999)
        with pytest.raises(ValueError, match="as `length`"):
            list(loader(shards))
    assert "secret" not in f"{caught[0].message} {made.failures}"


def test_braces():
    assert expand_braces("a{08..10}{x,}.tar") == [
        f"a{n}{x}.tar" for n in ("08", "09", "10") for x in ("x", "")
    ]
    assert expand_braces("{10..8}{b}") == ["10{b}", "9{b}", "8{b}"]
    with pytest.raises(ValueError, match="the limit is"):
        expand_braces("{0..99999999999}")


def test_each_epoch_has_every_sample_in_its_own_order(pattern):
    made = loader(Shards(pattern, label="cls", buffer=8), shuffle=True, seed=0)
    first, second = flat(made), flat(made)
    assert first != second and sorted(first) == sorted(second) == list(range(23)) and first[:2] != [0, 1]
    assert flat(loader(Shards(pattern, label="cls"), drop_last=True)) == list(range(20))
    with pytest.raises(TypeError, match="given its `length`"):
        len(made)


def drawn(count, step, is_first=True):
    """The batches of 4 from a stream that comes in pieces of `step`, and how much had come before each."""
    stream, windowing, read, found = Samples.blank(count, 1), windows.Windowing(4, 128), [], []
    stream.indices[:] = range(count)
    pieces = (read.append(start + step) or stream[start : start + step] for start in range(0, count, step))
    done = 0
    for window in windowing.windows(pieces, is_first):
        batches = windowing.batches(window, [done], is_first and not done)
        found += [(each.indices.tolist(), read[-1]) for each in batches[len(found) - done :]]
        done = len(found) if window.is_whole else done
    return zip(*found, strict=True)


@pytest.mark.parametrize("count", [3, 16, 33, 128, 300])
def test_the_first_batches_come_early_and_do_not_depend_on_the_pieces(count):
    batches, read = drawn(count, 1)
    assert sorted(itertools.chain(*batches)) == list(range(count))
    assert read[:2] == (min(16, count), min(32, count))[: len(read)]
    assert all(next(drawn(count, step)) == batches for step in (7, 16, 1000))


def test_a_window_is_mixed_throughout():
    for is_first, most in ((True, 0.4), (False, 0.2)):
        order = list(itertools.chain(*next(drawn(128, 128, is_first))))
        assert abs(np.corrcoef(order, range(128))[0, 1]) < most


def test_samples_do_not_keep_unwanted_members_in_memory():
    listed = [each for n in range(4) for each in ((f"{n}.png", FILES[n]), (f"{n}.npy", bytes(99999)))]
    archive = archives.open_archive(MemorySource(tar(listed)))
    (samples,) = map(compacted, read_samples(archive, Fields((("png",),), False, 1 << 20)))
    assert max(map(len, samples.contents[:, 0])) < sum(map(len, FILES[:4])) + 16
    assert list(map(bytes, gather(samples.contents[:, 0], samples.ranges[:, 0], False))) == FILES[:4]


def test_a_shard_that_is_rewritten_is_walked_again(pattern, tmp_path):
    made = loader(Shards(pattern, label="cls"))
    assert flat(made) == list(range(23))
    (tmp_path / "00.tar").write_bytes(tar(members([30, 31])))
    assert flat(made) == [30, 31, *range(9, 23)]


@pytest.mark.parametrize("ranks", [2, 5, 25])
@pytest.mark.parametrize("kind", ["shards", "length", "iterable"])
def test_all_ranks_take_equally_many_steps(pattern, kind, ranks):
    shares = []
    for rank in range(ranks):
        split = {"rank": rank, "world_size": ranks, "length": 60 if kind == "length" else None}
        source = Shards(pattern, label="cls", **split)
        source = (
            SampleStream(list(zip(FILES, range(23), strict=False)), **split) if kind == "iterable" else source
        )
        made = loader(source, shuffle=True, seed=rank, batch_size=16)
        shares.append(flat(made))
        assert kind == "iterable" or len(made) == -(-len(shares[-1]) // 16)
    assert set(map(len, shares)) == {-(-(60 if kind == "length" else 23) // ranks)}
    assert set(itertools.chain(*shares)) == set(range(23))


def test_a_rank_whose_batch_is_all_bad_still_takes_its_step():
    source = SampleStream([FILES[0], FILES[1], b"", FILES[3]], rank=0, world_size=2)
    with pytest.warns(BadFileWarning, match=r"items\[2\]"):
        assert numbers(loader(source, batch_size=1, errors="skip")) == [[0], []]


@pytest.mark.filterwarnings("ignore:left out")
def test_data_that_the_user_has_divided_keep_in_step_too(monkeypatch):
    for name, value in (("is_initialized", True), ("get_rank", 1), ("get_world_size", 2)):
        monkeypatch.setattr(torch.distributed, name, lambda value=value: value)
    for source in ([FILES[0], b""], SampleStream([FILES[0], b""], world_size=1)):
        assert numbers(loader(source, batch_size=1, errors="skip")) == [[0], []]
        assert numbers(loader(source, batch_size=1, errors="replace")) == [[0], [0]]

    def split_by_node(): ...

    class Pipeline(list):
        pipeline = [split_by_node]  # noqa: RUF012

    with pytest.raises(ValueError, match="divided among the ranks already"):
        list(loader(SampleStream(Pipeline(FILES))))


def epoch_of(made):
    """The samples of the next epoch, without decoding them."""
    start, made.epoch = Position(made.epoch), made.epoch + 1
    return [label for step in made._data.steps(start, 0) for label in step.read(None).labels.tolist()]


@pytest.mark.parametrize(("ranks", "kind"), [(1, "w"), (1, "parts"), (1, "w:gz"), (2, "w"), (2, "large")])
def test_a_length_favours_no_place_in_a_shard(monkeypatch, ranks, kind):
    if kind == "parts":
        monkeypatch.setattr(archives, "PART_BYTES", 8192)
    if kind == "large":
        monkeypatch.setattr("inbounds.plugins.loader.shards._MAX_COUNTED_WITH_LENGTH", 0)
    shards = [tar(members(range(n, n + 10)), "w:gz" if kind == "w:gz" else "w") for n in (0, 10)]
    sources = [Shards(shards, label="cls", length=8, rank=rank, world_size=ranks) for rank in range(ranks)]
    loaders, counts = [loader(each, shuffle=True) for each in sources], np.zeros(10)
    for _ in range(60):
        seen = [label for each in loaders for label in epoch_of(each)]
        assert len(set(seen)) == len(seen) == 8
        counts += np.bincount(np.array(seen) % 10, minlength=10)
    assert abs(counts / 48 - 1).max() < 0.4


@pytest.mark.parametrize("shuffle", [False, True])
def test_the_true_length_gives_each_sample_of_uneven_shards_once(pattern, shuffle):
    sources = [Shards(pattern, label="cls", length=23, rank=rank, world_size=2) for rank in range(2)]
    loaders = [loader(each, shuffle=shuffle) for each in sources]
    for _ in range(4):
        seen = [label for each in loaders for label in epoch_of(each)]
        assert len(seen) == 24 and set(seen) == set(range(23))


@pytest.mark.parametrize("part_bytes", [2048, 3072, 1 << 20])
def test_a_shard_that_is_cut_anywhere_is_reported(monkeypatch, part_bytes):
    monkeypatch.setattr(archives, "PART_BYTES", part_bytes)
    whole, fields = tar(members(range(3))), Fields((("png",), ("cls",)), True, 1 << 20)
    for end in range(256, 15 * 512, 256):
        pieces = read_samples(archives.open_archive(MemorySource(whole[:end])), fields)
        if end > 12 * 512:
            assert sum(map(len, pieces)) == 3
            continue
        with pytest.raises(image.DecodeError, match="truncated"):
            assert not any(piece.errors.any() for piece in pieces)


def test_a_state_is_refused_for_files_in_another_order_but_not_in_another_folder(pattern, tmp_path):
    paths = Shards(tmp_path / "*.tar").shards
    assert paths == expand_braces(pattern)
    with pytest.raises(FileNotFoundError, match="no shard matches"):
        Shards(tmp_path / "*.tgz")
    for kind in (Shards, list):
        state = loader(kind(paths)).state_dict() | {"batches": 1}
        loader(kind([each.replace(str(tmp_path), "moved") for each in paths])).load_state_dict(state)
        with pytest.raises(ValueError, match=r"checksum of the .* order"):
            loader(kind(paths[::-1])).load_state_dict(state)


def test_the_ranks_are_torch_s(pattern, monkeypatch):
    made = loader(Shards(pattern, label="cls"))
    for name, value in (("is_initialized", True), ("get_rank", 1), ("get_world_size", 2)):
        monkeypatch.setattr(torch.distributed, name, lambda value=value: value)
    assert flat(made) == list(range(11, 23))


@pytest.mark.parametrize("kind", ["list", "sampler", "shards", "ranks", "cycled", "cut", "iterable", "early"])
def test_a_state_resumes_exactly(pattern, monkeypatch, kind):
    monkeypatch.setattr(windows, "_MAX_WINDOW_BYTES", (99 if kind == "early" else 5) * len(FILES[0]))

    def made(seed):
        source = {
            "shards": Shards(pattern, label="cls", buffer=12),
            "ranks": Shards(pattern, label="cls", buffer=4, rank=1, world_size=2),
            "cycled": Shards(pattern, label="cls", buffer=8, rank=1, world_size=2, length=54),
            "cut": Shards(pattern, label="cls", buffer=4, length=40),
            "early": SampleStream(lambda: iter(FILES), buffer=36),
            "iterable": SampleStream(lambda: iter(FILES), buffer=12, rank=2, world_size=3),
        }.get(kind, FILES[:14])
        order = (
            {"sampler": torch.utils.data.RandomSampler(source)} if kind == "sampler" else {"shuffle": True}
        )
        noisy = lambda images: images + torch.rand(())  # noqa: E731
        return loader(source, seed=seed, crop=RandomCrop(), flip=True, transform=noisy, **order)

    def listed(batches):
        return [(images.tolist(), labels.tolist()) for images, labels in batches]

    first, batches, states = made(1), [], []
    first.set_epoch(3)
    for batch in first:
        torch.save(first.state_dict(), file := io.BytesIO())
        batches, states = [*batches, *listed([batch])], [*states, file.getvalue()]
    for done, state in enumerate(states, 1):
        (resumed := made(2)).load_state_dict(torch.load(io.BytesIO(state), weights_only=True))
        resumed.set_epoch(3)
        assert resumed.state_dict()["batches"] == done and listed(resumed) == batches[done:]
    (later := made(3)).load_state_dict(first.state_dict())
    assert later.epoch == resumed.epoch == 4 and (
        kind == "sampler" or listed(later) == listed(first) != batches
    )


def test_a_state_from_within_another_rank_s_epoch_is_refused(pattern):
    first, second = (loader(Shards(pattern, rank=rank, world_size=2)) for rank in range(2))
    second.load_state_dict(first.state_dict())
    next(iter(first))
    with pytest.raises(ValueError, match=r"rank and world size was \[0, 2\], and here it is \[1, 2\]"):
        second.load_state_dict(first.state_dict())


def test_bad_samples_and_shards_are_named_in_their_turns(tmp_path):
    link = {"type": tarfile.LNKTYPE, "linkname": "0.PNG"}
    odd = [("a.cls", b"1"), ("b.cls", b"cat"), ("b.png", FILES[0]), ("c.cls", b"1"), ("c.png", link)]
    odd += [("d.cls", b"1"), ("d.png", b"junk"), *members([1, 1])]
    whole, zipped = tar(members([4, 5, 6])), tar(members([8]), "w:gz")
    shards = [tar([*members(range(4)), *odd]), whole[: 9 * 512 + 1], whole[:2048] + b"?" + whole[2049:]]
    shards += [b"<html>", zipped[:-4], tar([("a.txt", b"")]), tmp_path / "absent.tar"]
    batches = iter(loader(Shards(shards, label="cls")))
    assert numbers([next(batches)]) == [[0, 1, 2, 3]]
    with pytest.raises(
        image.DecodeError, match=r"^shards\[0\]: a: request: it has no member \*.jpg.*only \*.cls"
    ):
        next(batches)
    made = loader(Shards(shards, label="cls"), errors="skip")
    with pytest.warns(BadFileWarning):
        assert flat(made) == [0, 1, 2, 3, 4, 5, 4, 8]
    causes = [
        "neighbours",
        "not an integer",
        "is a link",
        "not a JPEG",
        "two members",
        "ends inside a member",
    ]
    causes += ["wrong checksum", "HTML", "cut short", r"there are *.txt", "No such file"]
    assert [cause in str(each) for cause, each in zip(causes, made.failures.values(), strict=True)] == [
        True
    ] * 11


def test_items_of_every_form():
    def reused():
        buffer = bytearray()
        for n in range(5):
            buffer[:] = FILES[n]
            yield buffer

    class Counted(torch.utils.data.IterableDataset):
        def __iter__(self):
            return ({"png": io.BytesIO(FILES[n]), "n": np.int64(n)} for n in range(5))

    for source in (
        reused,
        SampleStream(Counted(), image="png", label="n"),
        zip(FILES[:5], range(5), strict=True),
    ):
        made = loader(source)
        assert numbers(made) == [[0, 1, 2, 3], [4]]
    with pytest.raises(ValueError, match="used up"):
        list(made)
    with pytest.raises(ValueError, match=r"item 0 has the keys \['png', 'n'\]"):
        list(loader(Counted()))
    ((_, masks, labels),) = loader(iter([(FILES[0], saved(NOISE[..., 0]), "cat")]), targets=Target(1), size=6)
    assert masks.tolist() == [NOISE[..., 0].tolist()] and labels == ["cat"]


def test_an_iterable_s_error_comes_in_its_turn_and_leaves_no_thread():
    batches = iter(loader(FILES[n] if n < 9 else 1 / 0 for n in range(20)))
    assert numbers([next(batches), next(batches)]) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    with pytest.raises(ZeroDivisionError):
        next(batches)
    for _ in loader(itertools.cycle(FILES), shuffle=False):
        break
    assert not [
        each for each in threading.enumerate() if each.name.startswith(("inbounds-read", "inbounds-de"))
    ]
