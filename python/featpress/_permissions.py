"""Creates a file that nobody can read who cannot read the files that it derives from."""

import os
import stat
import threading
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_umask_lock = threading.Lock()


@dataclass(frozen=True)
class _Access:
    """Who, apart from the owner, can read a file."""

    group_id: int
    group_can_read: bool
    others_can_read: bool


def create_file(path: Path, references: Iterable[Path]) -> None:
    """Create `path` empty, with the default mode less the access that any of `references` denies.

    A reference is a file or a directory, and is skipped if it does not exist. If the references
    are readable by one group only, the file gets that group where the process may assign it, and
    is private otherwise.
    """
    accesses = {_get_access(reference) for reference in references if reference.exists()}
    # A descriptor outlives a chmod, so the initial mode must be safe whatever the file's group.
    is_public = all(access.group_can_read and access.others_can_read for access in accesses)
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666 if is_public else 0o600)
    try:
        group_ids = {access.group_id for access in accesses if not access.others_can_read}
        is_shared = len(group_ids) == 1 and all(access.group_can_read for access in accesses)
        # With an inherited ACL, the group bits would also admit the users that it names.
        if is_shared and not _has_acl(path):
            with suppress(OSError):  # The user is not a member, or the file system has no groups.
                os.fchown(descriptor, -1, *group_ids)
                if os.fstat(descriptor).st_gid in group_ids:
                    os.fchmod(descriptor, 0o640 & ~_get_umask())
    finally:
        os.close(descriptor)


def _get_access(path: Path) -> _Access:
    status = path.stat()
    required = stat.S_IROTH | (stat.S_IXOTH if stat.S_ISDIR(status.st_mode) else 0)
    group_can_read = status.st_mode >> 3 & required == required
    others_can_read = status.st_mode & required == required
    if not others_can_read and _has_acl(path):
        group_can_read = False  # The group bits are the ACL's mask, and not the group's access.
    return _Access(status.st_gid, group_can_read, others_can_read)


def _has_acl(path: Path) -> bool:
    if not hasattr(os, "listxattr"):
        return False
    try:
        return "system.posix_acl_access" in os.listxattr(path)
    except OSError:  # The file system has no extended attributes.
        return False


def _get_umask() -> int:
    """The umask can be read only by replacing it; the temporary value is the most restrictive."""
    with _umask_lock:
        umask = os.umask(0o077)
        os.umask(umask)
    return umask
