"""`inbounds.archive.transcode`: its results, its progress reports and its errors."""

import warnings
from pathlib import Path

import pytest
from cli.trees import JPEG, contents, plant
from harness import run_script
from PIL import Image

import inbounds as ib
from inbounds import archive
from inbounds.archive import FileResult, Status, arguments, verification


@pytest.fixture(autouse=True)
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plant("in", {"a.jpg": JPEG, "b.txt": b"text", "c.jpg": b""})
    Path("in/up").symlink_to(".")


def test_each_file_has_a_result_and_nothing_is_printed(capfd):
    reports, filters = [], list(warnings.filters)
    summary = archive.transcode("in", "out", device="cpu", progress=reports.append)
    size = Path("out/a.jph").stat().st_size
    assert summary.results == (
        FileResult(Path("in/up"), Status.SKIPPED, None, "a link to a folder that holds it"),
        FileResult(Path("in/a.jpg"), Status.TRANSCODED, Path("out/a.jph"), "", len(JPEG), size),
        FileResult(
            Path("in/b.txt"), Status.COPIED, Path("out/b.txt"), "not a JPEG, JPEG 2000 or DICOM file", 4, 4
        ),
        FileResult(Path("in/c.jpg"), Status.FAILED, None, "this is an empty file"),
    )
    assert (summary.ok, summary.device, summary.workers) == (False, "cpu", None)
    assert [each.result for each in reports] == [None, *summary.results]
    assert [(each.files_done, each.files_total) for each in reports] == [
        (0, 3),
        (0, 3),
        (1, 3),
        (2, 3),
        (3, 3),
    ]
    assert reports[-1].bytes_done == reports[0].bytes_total == len(JPEG) + 4
    assert (tuple(capfd.readouterr()), warnings.filters) == (("", ""), filters)


def test_a_callback_can_stop_a_run_which_then_resumes():
    def stop(progress):
        if progress.files_done:
            raise KeyboardInterrupt

    Path("in/c.jpg").unlink()
    with pytest.raises(KeyboardInterrupt):
        archive.transcode(Path("in"), Path("out"), device="cpu", progress=stop)
    summary = archive.transcode("in", "out", device="cpu")
    assert summary.ok and Path("out/a.jph") in [
        each.output for each in summary.with_status(Status.ALREADY_DONE)
    ]


def test_named_files():
    assert archive.transcode("in/a.jpg", "one.jph", device="cpu").results[0].output == Path("one.jph")
    summary = archive.transcode(sorted(Path("in").glob("*.jpg")), "new.d/", device="cpu")
    assert [each.status for each in summary.results] == [Status.TRANSCODED, Status.FAILED]
    assert contents("new.d") == {"a.jph": ib.image.transcode(JPEG, "htj2k")}


@pytest.mark.parametrize(
    ("source", "destination", "options", "message"),
    [
        ([], "out", {}, "no source"),
        ("in", "in/.", {}, "is the source"),
        ("in", "out", {"step": -1}, "step"),
        ("in", "out", {"device": "tpu"}, "there is no device 'tpu'"),
        ("in/a.jpg", "in/b.txt", {"force": "no"}, "force must be True or False, not 'no'"),
        ("in", "out", {"verify": "no"}, "verify must be True or False"),
        ("in", "out", {"slides": None}, "slides must be True or False"),
        ("in", "out", {"progress": 3}, "progress must be a function"),
        ("in", "out", {"scheduler": 3}, "scheduler must be an address"),
        ("in", "out", {"step": "a"}, "step must be"),
        (None, "out", {}, "the source must be a str or a Path, not NoneType"),
        (b"in", "out", {}, "the source must be a str or a Path, not bytes"),
        (["in/a.jpg", 3], "out", {}, "the source must be a str or a Path, not int"),
        ("", "out", {}, "the source's name is empty"),
        ("in", None, {}, "the destination must be a str or a Path"),
        ("in", "a\0", {}, "null character"),
        ("absent", "out", {}, "absent: No such file"),
        (["in", "in/up"], "out", {}, "in: a folder must be the only source"),
        ("in/a.jpg", "in/b.txt", {}, "exists; give force=True to"),
    ],
)
def test_bad_arguments_write_nothing(tmp_path, source, destination, options, message):
    with pytest.raises(archive.UsageError, match=message):
        archive.transcode(source, destination, **{"device": "cpu", **options})
    assert [path.name for path in tmp_path.iterdir()] == ["in"]
    assert Path("in/b.txt").read_bytes() == b"text"


def test_a_missing_source_among_others_fails_alone():
    summary = archive.transcode(["absent.jpg", "in/a.jpg"], "out", device="cpu")
    assert [each.source for each in summary.with_status("failed")] == [Path("absent.jpg")]
    assert list(contents("out")) == ["a.jph"]
    with pytest.raises(ValueError, match="'broken' is not a valid Status"):
        summary.with_status("broken")


def test_it_is_loaded_on_first_use_and_without_the_command_line(tmp_path):
    script = """
        import sys
        import inbounds as ib
        print("inbounds.archive" in sys.modules, ib.archive.transcode.__name__)
        print(*{"inbounds.cli", "typer", "click", "rich", "pydicom", "distributed"} & set(sys.modules))
    """
    assert run_script(tmp_path, script).stdout.split() == ["False", "transcode"]


def test_a_codec_without_a_comparison_of_its_own_has_its_exif_verified(monkeypatch):
    monkeypatch.delitem(verification._METADATA_COMPARISONS, "jpeg")
    (exif := Image.Exif())[274] = 6
    Image.new("L", (8, 8)).save("turned.jpg", exif=exif)
    Image.new("L", (8, 8)).save("plain.jpg")
    assert archive.transcode("turned.jpg", "good.jph", device="cpu").ok
    without_exif = ib.image.transcode("plain.jpg", "htj2k")
    monkeypatch.setattr(
        ib.image, "transcode_batch", lambda files, *args, **options: [without_exif] * len(files)
    )
    (result,) = archive.transcode("turned.jpg", "bad.jph", device="cpu").results
    assert result.message == "verification failed for the result: the metadata differs"


def test_only_a_cluster_may_be_given_a_device_that_this_host_lacks(monkeypatch):
    def device(name):
        if name == "cpu":
            return name
        raise ib.DeviceUnavailableError("there is no driver")

    monkeypatch.setattr(ib, "device", device)
    assert arguments.choose_device("toy:1", "tcp://head:8786") == "toy:1"
    with pytest.raises(ib.DeviceUnavailableError):
        archive.transcode("in", "out", device="toy:1")
    assert not Path("out").exists()
