"""Gives an output permissions that let nobody read it who cannot read its source."""

import contextlib
import os
import stat
import threading
from pathlib import Path
from typing import NamedTuple, Self

_ACL = "system.posix_acl_access"
_GROUP, _OTHERS = 0o070, 0o007
_READ, _SEARCH = 0o044, 0o011  # For the group and others. An owner can always change the mode.
_UMASK_LOCK = threading.Lock()


class Access(NamedTuple):
    """Who may use a file or a folder."""

    mode: int
    """With an ACL, the group's bits are its mask."""
    group: int
    acl: bytes | None = None

    @classmethod
    def of(cls, path: Path) -> Self:
        status, acl = path.stat(), None
        if hasattr(os, "getxattr"):
            with contextlib.suppress(OSError):  # It has none, or its file system has none.
                acl = os.getxattr(path, _ACL)
        return cls(status.st_mode & 0o777, status.st_gid, acl)

    def lets_all(self, bits: int) -> bool:
        return self.acl is None and self.mode & bits == bits

    def is_within(self, limit: "Access", bits: int = _READ) -> bool:
        """Whether everyone to whom it gives these rights is sure to have them under `limit` too."""
        if not self.mode & bits or limit.lets_all(bits):
            return True
        return (self.group, self.acl) == (limit.group, limit.acl) and not self.mode & ~limit.mode & bits

    def masked(self, mode: int) -> Self:
        # Linux ignores an ACL whose mask is empty, and so would count those whom it denies among the others.
        if self.acl and not self.mode & mode & _GROUP:
            return self._replace(mode=self.mode & mode & stat.S_IRWXU, acl=None)
        return self._replace(mode=self.mode & mode)


def limit_for(source: Path, folder: Path) -> Access:
    """The most that an output in `folder` may allow.

    A source is also guarded by the folders above it. Where those above the output do not keep the same people
    out, the output must do so itself.
    """
    above, ours = (_folders_of(each) for each in (Path(os.path.realpath(source)).parent, folder))
    limit, guards = Access.of(source), _guards_among(above - ours)
    present = _guards_among(ours - above) if guards else []
    for guard in guards:
        if not any(each.is_within(guard, _SEARCH) for each in present):
            lets_group_in = guard.acl is None and guard.mode & stat.S_IXGRP
            if lets_group_in and limit.lets_all(_READ):
                limit = Access(limit.mode & ~stat.S_IWGRP, guard.group)
            limit = limit.masked(0o770 if lets_group_in and limit[1:] == guard[1:] else 0o700)
    return limit


def _folders_of(folder: Path) -> set[Path]:
    real = Path(os.path.realpath(folder))
    return {real, *real.parents}


def _guards_among(folders: set[Path]) -> list[Access]:
    """The access to each of these folders that not everyone may pass through."""
    found = (Access.of(each) for each in sorted(folders) if each.is_dir())
    return [each for each in found if not each.lets_all(_SEARCH)]


def output_permissions(source: Path, target: Path, is_mirror: bool) -> Access | None:
    """That of a file to be written, or None if it may be made like any other new file.

    In a mirror of a tree it is the source's. Elsewhere it is that of the file that is replaced, or what the
    umask leaves, as far as the source allows.
    """
    limit = limit_for(source, target.parent)
    if is_mirror:
        return limit
    if target.exists():
        old = Access.of(target)
        return old if old.is_within(limit) else limit.masked(old.mode)
    return (
        None if limit.lets_all(_READ) else limit._replace(mode=limit.mode | 0o600).masked(0o666 & ~_umask())
    )


def make_folder_like(target: Path, sources: list[Path]) -> None:
    """Makes a folder unless it exists, closed to everyone who cannot list all of these folders."""
    limits = {limit_for(each, target.parent) for each in sources}
    limits = {each for each in limits if not each.lets_all(_READ | _SEARCH)}
    try:
        target.mkdir(0o700 if limits else 0o777)
    except FileExistsError:
        if not target.is_dir():
            raise
        return
    if len(limits) == 1:
        limit = limits.pop()
        set_permissions(target, limit._replace(mode=limit.mode | 0o700).masked(~_umask() | 0o700))


def restrict_permissions(output: Path, source: Path) -> None:
    """Takes from an output that exists any right to read it that its source does not give."""
    limit, found = limit_for(source, output.parent), Access.of(output)
    if not found.is_within(limit, _READ | _SEARCH * output.is_dir()):
        set_permissions(output, limit._replace(mode=limit.mode | 0o700).masked(found.mode))


def set_permissions(path: Path, access: Access) -> None:
    """Gives a file this access, or less if it cannot have the group or the ACL. It never has more."""
    if os.name != "posix":
        return
    mode, inherited = access.mode, path.stat().st_mode & stat.S_ISGID
    with contextlib.suppress(OSError):  # Some file systems have no modes.
        path.chmod(stat.S_IRWXU)
    with contextlib.suppress(OSError):  # Only a member can give a file to a group.
        os.chown(path, -1, access.group)
    if hasattr(os, "setxattr"):
        with contextlib.suppress(OSError):  # The folder's default ACL may have given it one.
            os.removexattr(path, _ACL)
        if access.acl and path.stat().st_gid == access.group:
            with contextlib.suppress(OSError):
                os.setxattr(path, _ACL, access.acl)
    found = Access.of(path)
    if (found.acl is None) != (access.acl is None):
        mode &= stat.S_IRWXU
    elif found.group != access.group:  # Anyone may be in either group, so all get what both classes had.
        common = mode >> 3 & mode & _OTHERS
        mode = mode & stat.S_IRWXU | common << 3 | common
    with contextlib.suppress(OSError):
        path.chmod(mode | inherited * path.is_dir())


def _umask() -> int:
    """It can only be read by setting it. A file that another thread makes meanwhile is private."""
    with _UMASK_LOCK:
        os.umask(mask := os.umask(0o077))
    return mask
