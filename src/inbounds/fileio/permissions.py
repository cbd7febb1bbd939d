"""Gives each output permissions that let nobody read it who cannot read its source."""

import contextlib
import os
import stat
import threading
from pathlib import Path
from typing import NamedTuple, Self

from inbounds.fileio.extended_attributes import ACL, read_attributes
from inbounds.image.io.urls import Url, is_public

_GROUP, _OTHERS = 0o070, 0o007
_READ, _SEARCH = 0o044, 0o011  # The owner's bits do not count, since an owner can change the mode.
_UNFINISHED = stat.S_ISVTX | stat.S_IRWXU
"""The mode of a new folder until it has its permissions. By it, a run finishes what a killed one began."""
_UMASK_LOCK = threading.Lock()


class Permissions(NamedTuple):
    """The mode, group and POSIX ACL of a file or a folder."""

    mode: int
    """The permission bits. With an ACL, the group's bits are the ACL's mask."""
    group: int
    acl: bytes | None = None

    @classmethod
    def of(cls, file: Path | int) -> Self:
        return cls.from_status(os.stat(file), read_attributes(file))

    @classmethod
    def from_status(cls, status: os.stat_result, attributes: dict[str, bytes]) -> Self:
        return cls(status.st_mode & 0o777, status.st_gid, attributes.get(ACL))

    def allows_everyone(self, bits: int) -> bool:
        return self.acl is None and self.mode & bits == bits

    def is_within(self, limit: "Permissions", bits: int = _READ) -> bool:
        """Return whether everyone who has the rights in `bits` is sure to have them under `limit` too."""
        if not self.mode & bits or limit.allows_everyone(bits):
            return True
        return (self.group, self.acl) == (limit.group, limit.acl) and not self.mode & ~limit.mode & bits

    def masked(self, mode: int) -> Self:
        """Return these permissions without any right that `mode` lacks."""
        # Linux ignores an ACL whose mask is empty, and so would count those whom it denies among the others.
        if self.acl and not self.mode & mode & _GROUP:
            return self._replace(mode=self.mode & mode & stat.S_IRWXU, acl=None)
        return self._replace(mode=self.mode & mode)


def permission_limit(source: Path | Url, folder: Path) -> Permissions:
    """Return the widest permissions that an output of `source` in `folder` may have."""
    if isinstance(source, Url):
        return Permissions(0o666 if is_public(source) else 0o600, os.stat(folder).st_gid)
    source_folder = Path(os.path.realpath(source)).parent
    return within_barriers(Permissions.of(source), find_barriers(source_folder, folder))


def find_barriers(source_folder: str | Path, output_folder: Path) -> list[Permissions]:
    """Return the permissions of the folders that protect a source, and that nothing above its output matches.

    The output's own permissions must keep out the people whom these folders keep out.
    """
    above_source, above_output = _ancestors(source_folder), _ancestors(output_folder)
    barriers = _restricted_folders(above_source - above_output)
    matches = _restricted_folders(above_output - above_source) if barriers else []
    return [each for each in barriers if not any(match.is_within(each, _SEARCH) for match in matches)]


def within_barriers(limit: Permissions, barriers: list[Permissions]) -> Permissions:
    """Return a source's permissions without the rights of those who cannot pass the barriers."""
    for barrier in barriers:
        admits_group = barrier.acl is None and barrier.mode & stat.S_IXGRP
        if admits_group and limit.allows_everyone(_READ):
            limit = Permissions(limit.mode & ~stat.S_IWGRP, barrier.group)
        limit = limit.masked(0o770 if admits_group and limit[1:] == barrier[1:] else 0o700)
    return limit


def _ancestors(folder: str | Path) -> set[Path]:
    """Return the real paths of a folder and of all the folders above it."""
    real = Path(os.path.realpath(folder))
    return {real, *real.parents}


def _restricted_folders(folders: set[Path]) -> list[Permissions]:
    """Return the permissions of each of these folders that not everyone may pass through."""
    found = (Permissions.of(each) for each in sorted(folders) if each.is_dir())
    return [each for each in found if not each.allows_everyone(_SEARCH)]


def named_output_permissions(limit: Permissions, output_path: Path) -> Permissions | None:
    """Return the permissions for an output outside a tree, or None if those of any other new file will do.

    It has those of the file that it replaces, or what the umask leaves, as far as `limit` allows.
    """
    if output_path.exists():
        old = Permissions.of(output_path)
        return old if old.is_within(limit) else limit.masked(old.mode)
    return (
        None
        if limit.allows_everyone(_READ)
        else limit._replace(mode=limit.mode | 0o600).masked(0o666 & ~_umask())
    )


def make_folder_like(output_path: Path, sources: list[Path]) -> None:
    """Make a folder unless it exists, and close it to everyone who cannot list all of the source folders."""
    limits = {permission_limit(each, output_path.parent) for each in sources}
    limits = {each for each in limits if not each.allows_everyone(_READ | _SEARCH)}
    try:
        output_path.mkdir(_UNFINISHED if len(limits) == 1 else 0o700 if limits else 0o777)
    except FileExistsError:
        if not output_path.is_dir():
            raise
        if output_path.stat().st_mode & (stat.S_ISVTX | 0o777) != _UNFINISHED or os.listdir(output_path):
            return
    if len(limits) == 1:
        limit = limits.pop()
        set_permissions(output_path, limit._replace(mode=limit.mode | 0o700).masked(~_umask() | 0o700))


def restrict_permissions(output: Path, limit: Permissions) -> None:
    """Remove from an existing output every right to read it that `limit` does not give."""
    status = output.stat()
    found = Permissions.from_status(status, read_attributes(output))
    if not found.is_within(limit, _READ | _SEARCH * stat.S_ISDIR(status.st_mode)):
        set_permissions(output, limit._replace(mode=limit.mode | 0o700).masked(found.mode))


def set_permissions(file: Path | int, permissions: Permissions) -> None:
    """Give a file these permissions, or narrower ones if it cannot have the group or the ACL."""
    if os.name != "posix":
        return
    mode, status = permissions.mode, os.stat(file)
    is_folder = stat.S_ISDIR(status.st_mode)
    set_mode(file, stat.S_IRWXU | status.st_mode & (stat.S_ISVTX | stat.S_ISGID) * is_folder)
    with contextlib.suppress(OSError):  # Only a member can give a file to a group.
        os.chown(file, -1, permissions.group)
    if hasattr(os, "setxattr"):
        with contextlib.suppress(OSError):  # The folder's default ACL may have given the file an ACL.
            os.removexattr(file, ACL)
        if permissions.acl and os.stat(file).st_gid == permissions.group:
            with contextlib.suppress(OSError):
                os.setxattr(file, ACL, permissions.acl)
    found = Permissions.of(file)
    if (found.acl is None) != (permissions.acl is None):
        mode &= stat.S_IRWXU
    elif found.group != permissions.group:  # Anyone may be in either group, so all get what both classes had.
        common = mode >> 3 & mode & _OTHERS
        mode = mode & stat.S_IRWXU | common << 3 | common
    set_mode(file, mode | (status.st_mode & stat.S_ISGID) * is_folder)


def set_mode(file: Path | int, mode: int) -> None:
    if os.name == "posix":
        with contextlib.suppress(OSError):  # Some file systems have no modes.
            os.chmod(file, mode)


def _umask() -> int:
    """Return the umask, which can only be read by setting it. A file made meanwhile is private, so safe."""
    with _UMASK_LOCK:
        os.umask(mask := os.umask(0o077))
    return mask
