"""Outputs are no more readable than their sources, are durable, and are removed on termination."""

import os
import signal
import stat
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import featpress as fp
from featpress._files import atomic_output

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.fixture(autouse=True)
def default_umask():
    previous = os.umask(0o022)
    yield
    os.umask(previous)


@pytest.fixture
def other_group_id():
    candidates = {54321} if os.geteuid() == 0 else set(os.getgroups()) - {os.getegid()}
    if not candidates:
        pytest.skip("the user has only one group")
    return candidates.pop()


def get_mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def create_source(name, mode, group_id=-1):
    Path(name).touch()
    os.chown(name, -1, group_id)
    Path(name).chmod(mode)
    return name


def write_output(*sources):
    """Write `out` and return its mode, which the partial file must have had too."""
    with atomic_output("out", overwrite=True, sources=iter(sources)) as partial:
        partial_mode = get_mode(partial)
    assert get_mode("out") == partial_mode
    return partial_mode


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        (0o600, 0o600),
        (0o400, 0o600),
        (0o660, 0o640),
        (0o604, 0o600),
        (0o444, 0o644),
        (0o777, 0o644),
    ],
)
def test_mode_follows_the_source_and_the_replaced_file(mode, expected):
    assert write_output(create_source("public", 0o644), create_source("source", mode)) == expected
    create_source("out", mode)
    assert write_output("public") == expected


@pytest.mark.parametrize("mode", [0o644, 0o640])
def test_umask_still_applies(mode):
    os.umask(0o077)
    assert write_output(create_source("source", mode)) == 0o600


def test_output_takes_the_only_group_that_can_read_the_sources(other_group_id):
    assert write_output(create_source("theirs", 0o640, other_group_id)) == 0o640
    assert Path("out").stat().st_gid == other_group_id
    assert write_output("theirs", create_source("ours", 0o640)) == 0o600


def test_output_is_private_if_the_group_cannot_be_assigned(other_group_id, monkeypatch):
    def deny(*_):
        raise PermissionError

    monkeypatch.setattr(os, "fchown", deny)
    assert write_output(create_source("theirs", 0o640, other_group_id)) == 0o600


def test_acl_mask_is_not_read_as_group_access():
    # Tag, permissions and id of: the owner, one named user, the group, the mask and others.
    entries = [(1, 6, -1), (2, 4, 54321), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(create_source("source", 0o600), "system.posix_acl_access", acl)
    except AttributeError, OSError:
        pytest.skip("the file system has no POSIX ACLs")
    assert get_mode("source") == 0o640
    assert write_output("source") == 0o600


def test_commands_keep_a_private_source_private(run):
    np.save("rows.npy", np.diag(np.linspace(1, 2, 64, dtype="f4")).repeat(4, axis=0))
    Path("rows.npy").chmod(0o600)
    for arguments in (
        ("compress", "rows.npy", "rows.fpz", "--bytes", 32),
        ("decompress", "rows.fpz", "restored.npy"),
        ("project", "rows.npy", "short.npz", "-m", 32),
        ("project", "rows.npy", "short.npy", "-m", 32),
        ("recover", "short.npz", "sparse.npz"),
        ("recover", "short.npy", "dense.fvecs"),
    ):
        assert run(*arguments).exit_code == 0
    modes = {name: get_mode(name) for name in os.listdir()}  # noqa: PTH208
    assert modes == dict.fromkeys(modes, 0o600)


@pytest.mark.parametrize("private_path", ["images", "images/a", "images/a/0.png"])
def test_one_private_image_or_directory_makes_the_projection_private(run, private_path):
    cv2 = pytest.importorskip("cv2")
    Path("images/a").mkdir(parents=True)
    cv2.imwrite("images/a/0.png", np.eye(16, dtype="u1"))
    run("project", "images", "public.npz", "-m", 4)
    Path(private_path).chmod(0o700)
    run("project", "images", "private.npz", "-m", 4)
    assert (get_mode("public.npz"), get_mode("private.npz")) == (0o644, 0o600)


def test_save_keeps_the_mode_of_the_replaced_file():
    fp.DescriptorCodec.pretrained("opencv-sift-1").save(create_source("model", 0o600), True)
    assert get_mode("model") == 0o600


@pytest.mark.parametrize("overwrite", [False, True])
def test_directory_is_synced_after_the_name_appears(monkeypatch, overwrite):
    calls = []

    def record_sync(descriptor):
        calls.append((stat.S_ISDIR(os.fstat(descriptor).st_mode), Path("out").exists()))

    monkeypatch.setattr(os, "fsync", record_sync)
    with atomic_output("out", overwrite=overwrite):
        pass
    assert calls == [(False, False), (True, True)]


SIGNAL_WHILE_WRITING = """
import os, signal, sys
from featpress.cli import main
signal_number, disposition = int(sys.argv[1]), getattr(signal, sys.argv[2])
signal.signal(signal_number, disposition)
os.fsync = lambda _: signal.raise_signal(signal_number)
main(["project", "rows.npy", "out.npy", "-m", "2"])
"""


@pytest.mark.parametrize(
    ("signal_number", "disposition", "status", "outputs"),
    [
        (signal.SIGTERM, "SIG_DFL", -signal.SIGTERM, set()),
        (signal.SIGHUP, "SIG_DFL", -signal.SIGHUP, set()),
        (signal.SIGHUP, "SIG_IGN", 0, {"out.npy", "out.npy.json"}),
    ],
)
def test_termination_removes_partial_files(signal_number, disposition, status, outputs):
    np.save("rows.npy", np.eye(4))
    command = [sys.executable, "-c", SIGNAL_WHILE_WRITING, str(signal_number), disposition]
    result = subprocess.run(command, capture_output=True)
    assert (result.returncode, result.stderr) == (status, b"")
    assert {path.name for path in Path().iterdir()} == {"rows.npy", *outputs}


@pytest.mark.parametrize(
    "arguments",
    [
        ("info", "in.fpz"),
        ("compress", "in.db", "out", "--bytes", 8),
        ("project", "in.npz", "out.npz", "-m", 2),
        ("project", "in.svm", "out.npz", "-m", 2, "--features", 4),
        ("recover", "in.npy", "out.npz"),
        ("pack", "in.jpg", "--budget", 100),
        ("unpack", "in.fpq"),
    ],
)
def test_git_lfs_pointer_is_named(run, arguments):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"
    Path(arguments[1]).write_text(pointer)
    result = run(*arguments)
    assert result.exit_code == 1 and f"{arguments[1]} is a Git LFS pointer" in result.stderr
