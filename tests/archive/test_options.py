"""`--dry-run`, `--exclude` and `--log`."""

import base64
import json
import os
from pathlib import Path

import numpy as np
import pytest
from cli.trees import JPEG, PIXELS, contents, plant
from image import jpegs, peers
from image.samples import picture

import inbounds as ib
from inbounds import archive

SOURCES = {"a.jpg": JPEG, "b.txt": b"text", "deep/c.j2k": peers.part1(PIXELS), "deep/tmp/d.jpg": JPEG}


@pytest.fixture
def run(cli):
    plant("in", SOURCES)
    return lambda **options: archive.transcode("in", "out", device="cpu", **options)


def everything():
    """Each entry under the current folder, with the time at which anything about it last changed."""
    return {path: (path.lstat().st_ctime_ns, path.lstat().st_mode) for path in [Path(), *Path().rglob("*")]}


def records(path="log"):
    return [json.loads(line) for line in Path(path).read_bytes().decode("ascii").splitlines()]


def test_a_dry_run_writes_nothing_and_foretells_the_run(run):
    plant("in", {"cut.jpg": JPEG[:100], "pair.jpg": JPEG + JPEG})
    for options in ({}, {}, {"force": True}):
        before, foretold = everything(), run(dry_run=True, **options).results
        assert everything() == before
        assert set(foretold) == set(run(**options).results)
        # Later runs find a temporary file, a conflict, a stale output, closed sources and a missing output.
        plant("out", {".inbounds-0123456789abcdef.tmp": b"", "b.txt": b"other", "a.j2c": b"stale"})
        os.chmod("in/a.jpg", 0o600)
        os.chmod("in/deep", 0o700)
        Path("out/deep/c.j2c").unlink()
    assert {each.status.value for each in foretold} == {"transcoded", "copied", "failed", "removed"}


def test_a_dry_run_estimates_sizes_from_a_sample_of_each_format(cli, monkeypatch):
    pytest.importorskip("pydicom")
    from image.dicoms import dicom

    plant("in", {f"{n}.jpg": jpegs.pillow(picture(n, (32 + n, 64, 3))) for n in range(60)})
    plant("in", {f"IM{n}": dicom(picture(n, (1, 64, 64), 12), bits=12) for n in range(60)})
    converted, transcode = [], ib.image.transcode_batch
    monkeypatch.setattr(
        ib.image, "transcode_batch", lambda f, *a, **k: converted.extend(f) or transcode(f, *a, **k)
    )
    estimated = archive.transcode("in", "out", device="cpu", dry_run=True).with_status("transcoded")
    assert (len(estimated), len(converted)) == (120, 16)
    lines = cli("transcode", "in", "out", "--dry-run", "--device", "cpu").out.splitlines()
    assert lines[0].startswith("would transcode 120 files on cpu, from ") and " to about " in lines[0]
    assert lines[1].startswith(
        "dry run: nothing was written; the new files need about "
    ) and os.listdir() == ["in"]
    real = archive.transcode("in", "out", device="cpu").results
    for suffix in ("", ".jpg"):
        sizes = [
            sum(each.output_bytes for each in found if each.source.suffix == suffix)
            for found in (estimated, real)
        ]
        assert sizes[0] == pytest.approx(sizes[1], rel=0.05)


def test_a_few_large_files_are_in_a_dry_runs_sample(cli):
    pytest.importorskip("pydicom")
    from image.dicoms import dicom

    small, large = dicom(picture(0, (1, 32, 32), 12), bits=12), dicom(np.zeros((8, 128, 128), "u2"), bits=12)
    plant("in", {f"IM{n}": large if n % 50 == 7 else small for n in range(100)})
    estimated, real = (archive.transcode("in", "out", device="cpu", dry_run=each) for each in (True, False))
    assert estimated.results == real.results


def test_a_copy_in_a_dry_runs_sample_has_the_other_files_converted_too(cli):
    pytest.importorskip("pydicom")
    from image.dicoms import dicom

    pixels = picture(0, (1, 32, 32), 12)
    plant("in", {f"IM{n}": dicom(pixels | 0x8000 * (n % 10 > 0), bits=12) for n in range(40)})
    estimated, real = (archive.transcode("in", "out", device="cpu", dry_run=each) for each in (True, False))
    assert estimated.results == real.results and len(real.with_status("copied")) == 36


@pytest.mark.parametrize("destination", ["file", "file/x", "file/x/y", "broken", "broken/x", "x" * 300])
@pytest.mark.parametrize("source", ["in", "in/a.jpg"])
def test_a_dry_run_refuses_a_destination_that_cannot_be_made(run, source, destination):
    Path("file").touch()
    Path("broken").symlink_to("nowhere")
    messages = set()
    for dry_run in (True, False):
        with pytest.raises(archive.UsageError, match="cannot make the folder") as refusal:
            archive.transcode(source, destination + "/", device="cpu", dry_run=dry_run)
        messages.add(str(refusal.value))
    assert len(messages) == 1


def test_a_dry_run_foretells_that_a_folder_is_not_writable(run, monkeypatch):
    Path("out").mkdir()
    monkeypatch.setattr(os, "access", lambda path, mode: Path(path) != Path("out"))  # No mode stops root.
    failed = run(dry_run=True).with_status("failed")
    assert [each.source.name for each in failed] == ["deep", "a.jpg", "b.txt"]
    assert all("Permission denied" in each.message for each in failed)
    with pytest.raises(archive.UsageError, match="Permission denied"):
        archive.transcode("in", "out/new/er", device="cpu", dry_run=True)


def test_a_dry_run_of_named_files_makes_no_folder(run):
    (result,) = archive.transcode("in/a.jpg", "new/folder/", device="cpu", dry_run=True).results
    assert (result.output, os.listdir()) == (Path("new/folder/a.jph"), ["in"]) and result.output_bytes


@pytest.mark.parametrize(
    ("patterns", "excluded"),
    [
        ("*.jpg", ["a.jpg", "deep/tmp/d.jpg"]),
        ("/*.jpg", ["a.jpg"]),
        (["tmp", "b.???"], ["b.txt", "deep/tmp"]),
        (["tmp/", "b.txt/"], ["deep/tmp"]),
        ("deep/*", ["deep/c.j2k", "deep/tmp"]),
        ("./deep/**/*.j[p2]?", ["deep/c.j2k", "deep/tmp/d.jpg"]),
        (["tmp/d.jpg", "A.JPG", "in", "(.*"], []),
    ],
)
def test_patterns(run, patterns, excluded):
    summary = run(exclude=patterns)
    assert sorted(each.source for each in summary.with_status("excluded")) == [
        Path("in", each) for each in excluded
    ]
    kept = [name for name in SOURCES if not name.startswith(tuple(excluded))]
    assert summary.ok and len(contents("out")) == len(kept)
    assert Path("out/deep/tmp").exists() == ("deep/tmp" not in excluded)


def test_excluding_a_file_changes_no_other_name_and_removes_no_output(cli, run):
    plant("in", {"a.jp2": peers.part1(PIXELS, codecformat="jp2"), "a.jph": b"notes on a"})
    Path("in/broken.jp2").symlink_to("nowhere")
    flags = "--exclude", "*.jp2", "--exclude", "*.jph", "--force", "--device", "cpu"
    plant("out", {"a.jph": b"an earlier copy"})
    result = cli("transcode", "in", "out", *flags)
    assert (result.status, result.out.endswith("; 3 excluded\n")) == (0, True)
    assert contents("out")["a.jph"] == b"an earlier copy" and "a.jpg.jph" in contents("out")
    assert (
        "nothing was excluded"
        in cli("transcode", "in", "out", "--exclude", "in/deep", "--dry-run", *flags[-2:]).err
    )
    named = cli("transcode", "in/a.jpg", "in/a.jp2", "named", *flags)
    assert (named.out, list(contents("named"))) == ("transcoded and verified 1 file on cpu\n", ["a.jph"])


def test_the_log_has_a_line_of_text_for_each_file(cli, run):
    names = 'new\nline"\u2028.txt', os.fsdecode(b"caf\xe9.jpg"), "caf\\xe9.jpg", "café.txt"
    plant("in", dict.fromkeys(names, JPEG))
    plant("out", {os.fsdecode(b"caf\xe9.jph"): b"in the way"})
    assert cli("transcode", "in", "out", "--log", "log", "--exclude", "tmp", "--device", "cpu").status == 1
    json.dumps(records(), ensure_ascii=False).encode()  # This refuses any lone surrogate.
    found = {
        base64.b64decode(each.get("source_base64", "")) or each["source"].encode(): each for each in records()
    }
    expected = [*names, "a.jpg", "b.txt", "deep/c.j2k", "deep/tmp"]
    assert len(records()) == 8 and set(found) == {
        os.fsencode(Path("in", name).absolute()) for name in expected
    }
    message = found[os.fsencode(Path("in", names[1]).absolute())]["message"]
    assert "caf\\xe9.jph exists" in message and "give --force" in message
    record = found[bytes(Path("in/a.jpg").absolute())]
    assert record.pop("time").endswith("+00:00") and record == {
        "source": os.path.abspath("in/a.jpg"),
        "status": "transcoded",
        "output": os.path.abspath("out/a.jph"),
        "message": "",
        "source_bytes": len(JPEG),
        "output_bytes": os.path.getsize("out/a.jph"),
        "destination": os.path.realpath("out"),
    }
    assert os.stat("log").st_mode & 0o077 == 0


@pytest.mark.parametrize("tail", [b"", b'{"sou', b'{"source": "/a", "st', bytes(9)])
def test_a_resumed_log_keeps_its_records_and_replaces_those_that_no_longer_hold(run, tail):
    plant("in", {"b.jpg": b""})
    run(log="out/log")
    lines = Path("out/log").read_bytes().splitlines(keepends=True)
    Path("out/log").write_bytes(b"".join(lines[:-1]) + tail)
    plant("in", {"b.jpg": JPEG})
    assert run(log="out/log").ok
    statuses = {Path(each["source"]).name: each["status"] for each in records("out/log")}
    assert len(records("out/log")) == 5 and Path("out/log").read_bytes().startswith(lines[0])
    expected = {"b.txt": "copied", "d.jpg": "already done"}
    assert statuses == dict.fromkeys(("a.jpg", "b.jpg", "c.j2k"), "transcoded") | expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"log": "notes"}, "is not a log"),
        ({"log": "other.jsonl"}, "is not a log"),
        ({"log": "in/deep/log"}, "among the sources"),
        ({"log": "out/b.txt"}, "place of an output"),
        ({"log": "out/a.jph"}, "place of an output"),
        ({"log": "out"}, "place of a folder"),
        ({"log": "absent/log"}, "does not exist"),
        ({"log": 3}, "the log must be a str"),
        ({"log": "log", "dry_run": True}, "writes nothing"),
        ({"dry_run": "no"}, "dry_run must be True or False"),
        ({"exclude": [b"a"]}, "must be a str, not bytes"),
        ({"exclude": ""}, "can match nothing"),
        ({"exclude": "../in/a.jpg"}, "can match nothing"),
    ],
)
def test_bad_options_write_nothing(run, options, message):
    plant(".", {"notes": b"precious", "other.jsonl": b'{"source": "a", "status": 200}\n'})
    before = everything()
    with pytest.raises(archive.UsageError, match=message):
        run(**options)
    assert everything() == before


def test_the_log_drops_what_no_longer_holds_and_gives_the_size_of_the_archive(run):
    plant("in", {"bad.jpg": b""})
    plant("out", {"a.j2c": b"stale"})
    run()
    assert len(run(log="log", exclude="tmp").with_status("failed")) == 2
    for name in ("in/bad.jpg", "out/a.j2c", "in/b.txt", "in/deep/c.j2k", "out/deep/c.j2c"):
        os.unlink(name)
    for exclude in ((), "a.jpg"):
        run(log="log", exclude=exclude)
        sizes = {os.path.abspath(f"out/{name}"): len(data) for name, data in contents("out").items()}
        assert {each["output"]: each["output_bytes"] for each in records()} == sizes
        assert len(records()) == 3


def test_one_log_keeps_the_records_of_other_trees_and_destinations(run):
    plant("disc", {"bad.jpg": b"", "e.txt": b"text"})
    archive.transcode("disc", "out", device="cpu", log="log")
    os.rename("disc", "ejected")
    run(log="log")
    earlier = records()
    archive.transcode("in", "second", device="cpu", log="log")
    assert (len(earlier), records()[:6]) == (6, earlier)
    assert [each["destination"] for each in records()[6:]] == [os.path.realpath("second")] * 4
