"""No command makes an output, a temporary file or a folder that is more readable than its source."""

import os
import struct
from pathlib import Path

import pytest
from cli.trees import JPEG, plant

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")

ACL, DEFAULT_ACL = "system.posix_acl_access", "system.posix_acl_default"
COMMANDS = {
    "tree": ("transcode in out", "out/a.jph"),
    "transcode": ("transcode in/a.jpg out/", "out/a.jph"),
    "encode": ("encode in/a.jpg -o out -f htj2k", "out/a.jph"),
    "decode": ("decode in/a.jpg -o out -f png", "out/a.png"),
}


@pytest.fixture(params=COMMANDS)
def run(request, cli):
    """Runs one of the commands under the usual umask, and gives its output."""
    line, output = COMMANDS[request.param]

    def command():
        force = ["--force"] * line.startswith("transcode")
        assert cli(*line.split(), *force, "--device", "cpu").status == 0
        return Path(output)

    mask = os.umask(0o022)
    plant("in", {"a.jpg": JPEG})
    yield command
    os.umask(mask)


@pytest.fixture
def group():
    others = [each for each in os.getgroups() if each != os.getegid()] + [4242] * (os.geteuid() == 0)
    return others[0] if others else pytest.skip("needs a second group")


def access(path):
    return os.stat(path).st_mode & 0o777, os.stat(path).st_gid


def share_with_one_user(path, name=ACL):
    entries = (1, 7, -1), (2, 5, 4243), (4, 0, -1), (16, 5, -1), (32, 0, -1)  # The owner, the user, the mask.
    try:
        os.setxattr(path, name, struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *e) for e in entries))
    except (AttributeError, OSError):
        pytest.skip("needs POSIX ACLs")


def test_a_public_source_gives_an_ordinary_output(run):
    assert (access(run())[0], access("out")[0]) == (0o644, 0o755)


def test_a_private_source_is_private_from_the_start_and_over_an_older_output(run, monkeypatch):
    run()
    os.chmod("in/a.jpg", 0o600)
    modes, create = [], os.open

    def spy(path, *arguments, **options):
        descriptor = create(path, *arguments, **options)
        modes.extend([access(descriptor)[0]] * str(path).endswith(".tmp"))
        return descriptor

    monkeypatch.setattr(os, "open", spy)
    assert (access(run())[0], modes) == (0o600, [0o600])


def test_the_group_is_kept(run, group):
    for path, mode in (("in", 0o750), ("in/a.jpg", 0o640)):
        os.chown(path, -1, group)
        os.chmod(path, mode)
    assert (access(run()), access("out")) == ((0o640, group), (0o750, group))


@pytest.mark.parametrize("mode", [0o640, 0o604])
def test_a_group_that_cannot_be_kept_gives_its_rights_to_no_other(run, group, monkeypatch, mode):
    def chown(*arguments):
        raise PermissionError

    os.chown("in/a.jpg", -1, group)
    os.chmod("in/a.jpg", mode)
    monkeypatch.setattr(os, "chown", chown)
    assert access(run())[0] == 0o600


def test_a_closed_folder_guards_its_files_in_an_open_destination_too(run):
    Path("out").mkdir()
    os.chmod("in", 0o700)
    assert (access(run())[0], access("out")[0]) == (0o600, 0o755)


def test_an_acl_is_kept_and_its_mask_is_not_taken_for_the_groups_rights(run):
    share_with_one_user("in/a.jpg")
    entries = list(struct.iter_unpack("<HHi", os.getxattr(run(), ACL)[4:]))
    assert {(2, 5, 4243), (4, 0, -1), (32, 0, -1)} < set(entries)


def test_the_destinations_default_acl_lets_nobody_in(run):
    Path("out").mkdir()
    share_with_one_user("out", DEFAULT_ACL)
    os.chmod("in/a.jpg", 0o640)
    assert ACL not in os.listxattr(run())


def test_resuming_closes_what_has_been_closed_since(cli):
    plant("in", {"deep/a.jpg": JPEG, "b.txt": b"b"})
    cli("transcode", "in", "out", "--device", "cpu")
    for path in ("in/deep/a.jpg", "in/b.txt", "in/deep"):
        os.chmod(path, 0o700)
    assert cli("transcode", "in", "out", "--device", "cpu").out.endswith("2 already done\n")
    assert [access(path)[0] & 0o077 for path in ("out/deep/a.jph", "out/b.txt", "out/deep")] == [0, 0, 0]
