"""`inbounds transcode` on a folder tree: what goes where, and what survives failures and kills."""

import errno
import functools
import itertools
import os
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from cli.trees import JPEG, PIXELS, contents, plant
from image import jpegs, peers
from image.samples import assert_close

import inbounds as ib

SOURCES = {
    "a.jpg": JPEG,
    "deep/er/b.jp2": peers.part1(PIXELS, codecformat="jp2"),
    "deep/c.j2k": peers.part1(PIXELS),
    "deep/notes.txt": b"Scanned in the autumn",
    ".hidden": b"",
}
OUTPUTS = {"a.jpg": "a.jph", "deep/er/b.jp2": "deep/er/b.jph", "deep/c.j2k": "deep/c.j2c"}
OCCUPIED = "exists with other contents; give --force to replace it"


@pytest.fixture
def run(cli):
    plant("in", SOURCES)
    return lambda *flags: cli("transcode", "in", "out", "--device", "cpu", *flags)


def identities(folder):
    return {name: (s := Path(folder, name).stat(), (s.st_ino, s.st_ctime_ns))[1] for name in contents(folder)}


def test_a_tree_is_mirrored_and_its_sources_are_not_touched(cli, device):
    plant("in", SOURCES)
    Path("in/empty").mkdir()
    os.utime("in/a.jpg", (0, 10**9))
    os.chmod("in/a.jpg", 0o440)
    before = identities("in")
    result = cli("transcode", "in", "new/out", "--device", device, "--verify")
    *listed, summary = result.out.splitlines()
    assert (result.status, contents("in"), identities("in")) == (0, SOURCES, before)
    assert listed == [
        "copied: in/.hidden: an empty file",
        "copied: in/deep/notes.txt: not a JPEG, JPEG 2000 or DICOM file",
    ]
    assert summary.startswith(f"transcoded and verified 3 files on {device}") and summary.endswith(
        "; 2 copied"
    )
    assert result.err.startswith("progress: 0 of 5 files") and "progress: 5 of 5 files" in result.err

    written = contents("new/out")
    for source, output in OUTPUTS.items():
        assert written.pop(output) == ib.image.transcode(SOURCES[source], "htj2k", device)
        assert_close(ib.image.decode(f"new/out/{output}"), ib.image.decode(SOURCES[source]))
    assert written == {name: SOURCES[name] for name in SOURCES.keys() - OUTPUTS}
    status = Path("new/out/a.jph").stat()
    assert Path("new/out/empty").is_dir() and (status.st_mtime, status.st_mode & 0o777) == (10**9, 0o440)


def test_a_second_run_converts_only_what_is_missing(run, monkeypatch):
    run()
    whole = contents("out")
    Path("out/a.jph").unlink()
    before, batches, transcode = identities("out"), [], ib.image.transcode_batch
    monkeypatch.setattr(
        ib.image, "transcode_batch", lambda f, *a, **k: batches.extend(f) or transcode(f, *a, **k)
    )
    result = run()
    assert (result.status, contents("out"), batches) == (0, whole, [JPEG])
    assert result.out.endswith("; 4 already done\n") and before.items() <= identities("out").items()


def test_outputs_that_lost_their_dates_still_count(run):
    run()
    for name in contents("out"):
        os.utime(Path("out", name), (5, 5))
    assert run().out == "transcoded 0 files on cpu; 5 already done\n"


@pytest.mark.parametrize("name", ["a.jph", "deep/notes.txt"])
def test_nothing_is_overwritten_without_force(run, name):
    plant("out", {name: b"precious"})
    result = run()
    assert (result.status, contents("out")[name], len(contents("out"))) == (1, b"precious", 5)
    assert f"out/{name} exists with other contents; give --force" in result.err
    assert run("--force").status == 0 and contents("out")[name] != b"precious"


def test_a_source_that_has_changed_is_not_taken_for_done(run):
    run()
    Path("in/a.jpg").write_bytes(jpegs.pillow(PIXELS[::-1].copy()))
    os.utime("in/a.jpg", (7, 7))
    assert "error: in/a.jpg: out/a.jph exists with other contents" in run().err


def test_failures_are_listed_last_and_stop_nothing_else(run):
    plant("in", {"0 cut.jp2": SOURCES["deep/er/b.jp2"][:300], "deep/page.jpg": b"<html>"})
    Path("in/gone.jpg").symlink_to("nowhere")
    result = run()
    assert (result.status, len(contents("out"))) == (1, 5) and result.out.endswith("; 3 failed\n")
    starts = "in/gone.jpg: a broken link", "in/0 cut.jp2: truncated", "in/deep/page.jpg: this is HTML"
    for line, start in zip(result.err.splitlines()[-3:], starts, strict=True):
        assert line.startswith(f"error: {start}")


def test_a_sound_image_that_cannot_be_converted_is_copied(run):
    plant("in", {"d.jpg": JPEG.replace(b"\xff\xc0", b"\xff\xc5", 1)})
    result = run()
    assert (result.status, contents("out")["d.jpg"]) == (0, contents("in")["d.jpg"])
    assert "copied: in/d.jpg: hierarchical JPEG" in result.out


def test_files_that_would_share_a_name_each_get_their_own(cli):
    plant("in", {"a.jpg": JPEG, "a.jp2": SOURCES["deep/er/b.jp2"], "b.jpg": JPEG, "b.jph/c.txt": b"c"})
    plant("in", {"scan.001": JPEG, "scan.002": JPEG, "a.txt": b"a"})
    assert cli("transcode", "in", "out", "--device", "cpu").status == 0
    expected = "a.jp2.jph a.jpg.jph a.txt b.jpg.jph b.jph/c.txt scan.001.jph scan.002.jph"
    assert sorted(contents("out")) == expected.split()


def test_the_destination_may_be_inside_the_source_but_not_the_source(cli, run):
    assert cli("transcode", "in", "in/.", "--force").status == 2
    for _ in range(2):
        assert cli("transcode", "in", "in/new", "--device", "cpu", "--force").status == 0
        assert (len(contents("in/new")), len(contents("in"))) == (5, 10)


def test_links_in_the_destination_lead_no_write_to_a_source(run):
    Path("out").mkdir()
    Path("out/deep").symlink_to("../in/deep")
    Path("out/a.jph").symlink_to("../in/a.jpg")
    os.link("in/.hidden", "out/.hidden")
    result = run("--force")
    assert (result.status, contents("in")) == (1, SOURCES)
    assert "error: in/deep: its output out/deep leads to the sources" in result.err


def test_a_source_inside_the_destination_is_not_written_to(cli):
    files = {"in/a.txt": b"outer", "in/in/a.txt": b"inner"}
    plant(".", files)
    assert cli("transcode", "in", ".", "--force").status == 1
    assert contents(".") == files | {"a.txt": b"outer"}


def test_loops_and_pipes_are_skipped_and_listed(run):
    Path("in/deep/up").symlink_to("..")
    os.mkfifo("in/pipe.jpg")
    result = run()
    assert result.status == 0 and result.out.count("skipped: in/") == 2


def test_verify_keeps_a_wrong_result_out_of_the_archive(run, monkeypatch):
    wrong = peers.htj2k(PIXELS ^ 1)
    monkeypatch.setattr(ib.image, "transcode_batch", lambda files, *args, **options: [wrong] * len(files))
    result = run()
    assert (result.status, sorted(contents("out"))) == (1, [".hidden", "deep/notes.txt"])
    assert result.err.count("verification failed for the result: the samples differ") == 3
    assert run("--no-verify").status == 0


def test_verify_checks_an_archive_that_is_there(run):
    run()
    assert run("--verify").status == 0
    plant("out", {"deep/c.j2c": peers.htj2k(PIXELS ^ 1), "a.jph": contents("out")["a.jph"][:-200]})
    before, result = contents("out"), run("--verify")
    assert (result.status, contents("out")) == (1, before)
    assert f"out/deep/c.j2c {OCCUPIED} (the samples differ)" in result.err
    assert f"out/a.jph {OCCUPIED} (truncated" in result.err
    assert run("--verify", "--step", "0.01", "--force").status == 0
    assert not ib.image.info("out/a.jph").reversible


def test_a_full_disk_stops_the_run_and_leaves_no_part_of_a_file(run, monkeypatch):
    def fsync(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        result = run()
    assert (result.status, contents("out")) == (1, {})
    assert result.err.count("No space left") == 1 and "running it again resumes" in result.err
    assert run().status == 0


def test_a_source_that_was_replaced_but_kept_its_date_is_not_taken_for_done(run):
    run()
    source, status = Path("in/a.jpg"), os.stat("in/a.jpg")
    source.write_bytes(jpegs.pillow(PIXELS[::-1].copy()))
    os.utime(source, ns=(0, status.st_mtime_ns))
    assert "error: in/a.jpg: out/a.jph exists with other contents" in run().err


def commented(codestream, text):
    at = codestream.index(b"\xff\x90\0\x0a")
    return codestream[:at] + b"\xff\x64" + (4 + len(text)).to_bytes(2) + b"\0\1" + text + codestream[at:]


NAMESAKES = {
    "samples": (JPEG, jpegs.pillow(PIXELS[::-1].copy())),
    "comment": (jpegs.pillow(PIXELS, comment="Doe"), JPEG),
    "density": (jpegs.pillow(PIXELS, dpi=(300, 300)), jpegs.pillow(PIXELS, dpi=(600, 600))),
    "profile": (jpegs.pillow(PIXELS, icc_profile=b"one"), jpegs.pillow(PIXELS, icc_profile=b"two")),
    "tail": (JPEG + b"Doe", JPEG),
    "box": tuple(SOURCES["deep/er/b.jp2"] + b"\0\0\0\x0bxml " + name for name in (b"Doe", b"Roe")),
    "marker": tuple(commented(SOURCES["deep/c.j2k"], name) for name in (b"Doe", b"Roe")),
    "large copy": tuple(b"text" * 300_000 + name for name in (b"Doe", b"Roe")),
}


@pytest.mark.parametrize("flags", [(), ("--no-verify",), ("--step", "0.01")], ids=str)
def test_namesakes_of_the_same_date_are_not_taken_for_done(cli, flags):
    for side, disc in enumerate(("one", "two")):
        plant(disc, {name: pair[side] for name, pair in NAMESAKES.items()})
        for name in NAMESAKES:
            os.utime(Path(disc, name), (8, 8))
    first, again = (cli("transcode", "one", "out", "--device", "cpu", *flags) for _ in range(2))
    assert (first.status, again.out) == (0, f"transcoded 0 files on cpu; {len(NAMESAKES)} already done\n")
    before, other = contents("out"), cli("transcode", "two", "out", "--device", "cpu", *flags)
    assert (other.status, other.err.count(OCCUPIED), contents("out")) == (1, len(NAMESAKES), before)


def test_an_output_with_other_bytes_but_the_same_contents_is_done(run):
    plant("out", {"a.jph": (other := ib.image.transcode(JPEG, "htj2k", levels=2, block=16))})
    assert run().out.endswith("; 1 already done\n") and contents("out")["a.jph"] == other


def test_an_output_that_lacks_only_what_the_first_release_dropped_is_completed(run):
    run()
    late = JPEG[:-2] + b"\xff\xfe\0\x09Caption" + JPEG[-2:]
    plant("in", {"a.jpg": late, "deep/c.j2k": SOURCES["deep/c.j2k"] + b"Caption"})
    assert (result := run()).out.count("it replaces an earlier output, which lacked") == 2
    assert result.status == 0 and sum(b"Caption" in data for data in contents("out").values()) == 2


def test_verify_finds_a_result_that_lost_its_metadata(run, monkeypatch):
    plant("in", {"a.jpg": jpegs.pillow(PIXELS, comment="Caption"), "e.jpg": JPEG + b"Caption"})
    transcode = ib.image.transcode_batch
    monkeypatch.setattr(
        ib.image,
        "transcode_batch",
        lambda files, *a, **k: transcode([JPEG if b"Caption" in each else each for each in files], *a, **k),
    )
    assert run().err.count("verification failed for the result") == 2


def test_an_unexpected_error_is_one_files_failure(run, monkeypatch):
    transcode = ib.image.transcode_batch
    monkeypatch.setattr(
        ib.image,
        "transcode_batch",
        lambda files, *a, **k: {}[0] if JPEG in files else transcode(files, *a, **k),
    )
    result = run()
    assert (result.status, len(contents("out"))) == (1, 4) and "in/a.jpg: unexpected KeyError" in result.err


def test_folders_that_all_link_to_each_other_are_soon_done(cli):
    plant("in", {f"{number}/a.txt": b"%d" % number for number in range(9)})
    for number, other in itertools.permutations(range(9), 2):
        Path(f"in/{number}/to{other}").symlink_to(f"../{other}")
    assert cli("transcode", "in", "out", "--device", "cpu").status == 0
    written = contents("out")
    assert len(written) <= 9 + 2 * 72 and all(written[f"0/to{n}/a.txt"] == b"%d" % n for n in range(1, 9))


def test_a_named_file_keeps_its_second_picture_and_says_where(cli):
    second = jpegs.pillow(PIXELS[::-1].copy())
    plant(".", {"a.jpg": JPEG + second, "b.j2k": SOURCES["deep/c.j2k"] + second})
    result = cli("transcode", "a.jpg", "b.j2k", "out/", "--device", "cpu")
    assert result.status == 0 and result.out.count(f": {len(second):,} bytes after its end") == 2
    assert [second in data for data in contents("out").values()] == [True, True]


def test_verify_finds_stale_metadata(run):
    run()
    plant("in", {"a.jpg": jpegs.pillow(PIXELS, comment="A new caption")})
    assert f"out/a.jph {OCCUPIED} (the metadata differs)" in run().err


@pytest.mark.parametrize("flags", [(), ("--verify",)])
def test_a_link_to_the_source_is_no_copy_of_it(run, flags):
    Path("out").mkdir()
    Path("out/.hidden").symlink_to("../in/.hidden")
    assert "error: in/.hidden: out/.hidden is a link" in run(*flags).err
    assert run("--force").status == 0 and not Path("out/.hidden").is_symlink()


def test_a_second_picture_after_the_end_is_not_lost(cli):
    firsts = {
        "a.jpg": JPEG,
        "b.jpg": jpegs.pillow(PIXELS, progressive=True, comment=JPEG),  # A thumbnail has an end marker too.
        "c.j2k": SOURCES["deep/c.j2k"],
    }
    files = {name: first + JPEG for name, first in firsts.items()}
    files["e.mj2"] = SOURCES["deep/er/b.jp2"][:12] + b"\0\0\0\x14ftypmjp2\0\0\0\0mjp2"
    plant("in", files)
    result = cli("transcode", "in", "out", "--device", "cpu")
    assert (result.status, contents("out")) == (0, files)
    assert result.out.count(f": {len(JPEG):,} bytes after its end") == 3 and "Motion JPEG 2000" in result.out


def test_private_folders_stay_private(run):
    os.chmod("in", 0o700)
    os.chmod("in/deep", 0o750)
    run()
    assert (os.stat("out").st_mode & 0o755, os.stat("out/deep").st_mode & 0o705) == (0o700, 0o700)


def test_a_colour_box_whose_precedence_is_rewritten_still_verifies(run):
    plant("in", {"e.jp2": (source := SOURCES["deep/er/b.jp2"].replace(b"colr\1\0", b"colr\1\2"))})
    assert source != SOURCES["deep/er/b.jp2"] and run().status == 0
    assert run().out.endswith("; 6 already done\n")


def test_a_lossy_result_is_held_to_its_step(cli, device, monkeypatch):
    plant("in", SOURCES | {"grey.jpg": jpegs.pillow(PIXELS[..., 0].copy())})
    run = functools.partial(cli, "transcode", "in", "out", "--device", device)
    for step in ("0.00002", "0.003", "0.5"):
        assert run("--step", step, "--force").status == 0
    wrong, transcode = jpegs.pillow(~PIXELS), ib.image.transcode_batch
    monkeypatch.setattr(
        ib.image,
        "transcode_batch",
        lambda files, *a, **k: transcode([wrong if each == JPEG else each for each in files], *a, **k),
    )
    assert "for the result: the samples differ by more" in run("--step", "0.01", "--force").err


@pytest.mark.parametrize("space", ["cmyk", "ycck"])
def test_a_cmyk_jpeg_is_copied_since_other_readers_would_show_its_negative(cli, space):
    inks = np.dstack([PIXELS, PIXELS[..., 0]])
    plant("in", {"a.jpg": (source := imagecodecs.jpeg8_encode(inks, colorspace="cmyk", outcolorspace=space))})
    result = cli("transcode", "in", "out", "--device", "cpu")
    assert (result.status, contents("out")) == (0, {"a.jpg": source})
    assert result.out.startswith("copied: in/a.jpg: a CMYK JPEG file")

    plant("old", {"a.jph": (earlier := ib.image.transcode(source, "htj2k"))})
    result = cli("transcode", "in", "old", "--device", "cpu")
    assert result.status == 0 and "kept: old/a.jph: an earlier output of a.jpg" in result.out
    assert contents("old") == {"a.jpg": source, "a.jph": earlier}


def test_an_image_is_not_parted_from_its_sidecars(cli):
    kept = {
        "a.jpg": "a.JGW",
        "b.jpeg": "b.jpegw",
        "c.jpg": "c.jpg.aux.xml",
        "d.jpg": "d.wld",
        "d.jpe": "d.wld",
    }
    sidecars = dict.fromkeys([*kept.values(), "e.wld", "e.txt"], b"text")
    plant("in", dict.fromkeys([*kept, "e.jpg"], JPEG) | sidecars)
    result = cli("transcode", "in", "out", "--device", "cpu")
    assert (result.status, set(contents("out"))) == (0, {*kept, *sidecars, "e.jph"})
    for name, sidecar in kept.items():
        assert f"copied: in/{name}: under another name it would be parted from {sidecar}\n" in result.out
    assert "a.JGW is not carried over" in cli("transcode", "in/a.jpg", "named/", "--device", "cpu").out


def test_extended_attributes_are_carried_and_a_difference_is_listed(run):
    pairs = {"a.jpg": "a.jph", "deep/notes.txt": "deep/notes.txt", "deep": "deep"}
    try:
        for name in pairs:
            os.setxattr(f"in/{name}", "user.tags", name.encode())
    except (AttributeError, OSError):
        pytest.skip("needs extended attributes")
    os.chmod("in/deep/notes.txt", 0o444)
    assert "attributes" not in run().out
    assert [os.getxattr(f"out/{name}", "user.tags").decode() for name in pairs.values()] == list(pairs)
    os.removexattr("in/a.jpg", "user.tags")
    os.setxattr("in/a.jpg", "user.rating", b"5")
    assert run().out.startswith(
        "already done: in/a.jpg: its output differs in the extended attributes user.tags\n"
    )
    assert os.getxattr("out/a.jph", "user.rating") == b"5"


NAMED = jpegs.pillow(PIXELS, comment="Doe")
RENAMINGS = {
    "gains a namesake": ({"a.jpg": NAMED}, {"a.jpg": JPEG, "a.jp2": SOURCES["deep/er/b.jp2"]}, "a.jph"),
    "loses a namesake": ({"a.jpg": NAMED, "a.jpe": JPEG}, {"a.jpg": JPEG}, "a.jpg.jph"),
    "is now copied": ({"a.jpg": NAMED}, {"a.jpg": JPEG + JPEG}, "a.jph"),
    "is now converted": ({"a.jpg": NAMED + JPEG}, {"a.jpg": JPEG}, "a.jpg"),
    "is now a codestream": ({"a": NAMED}, {"a": SOURCES["deep/c.j2k"]}, "a.jph"),
}


@pytest.mark.parametrize("change", RENAMINGS)
def test_an_earlier_output_under_another_name_does_not_keep_what_its_source_lost(cli, change):
    before, after, stale = RENAMINGS[change]
    plant("before", before)
    plant("after", after)
    assert cli("transcode", "before", "out", "--device", "cpu").status == 0
    result = cli("transcode", "after", "out", "--device", "cpu")
    assert result.status == 1 and f"error: out/{stale}: an earlier output that no longer" in result.err
    assert b"Doe" in contents("out")[stale]
    result = cli("transcode", "after", "out", "--device", "cpu", "--force")
    assert result.status == 0 and f"removed: out/{stale}: " in result.out
    assert not any(b"Doe" in data for data in contents("out").values())


def test_force_removes_nothing_that_matches_a_source_or_belongs_to_none(run):
    others = {"a.jpg": JPEG, "z.jph": b"another disc's", "deep/notes.jph": b"no output of a text"}
    plant("out", others)
    assert run("--force").status == 0 and others.items() < contents("out").items()
