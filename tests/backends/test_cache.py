"""The kernel cache: its limit, its privacy, and what a damaged, full or shared one does."""

import errno
import os
import stat
import sys
import time
from contextlib import contextmanager

import numpy as np
import pytest
from support import assert_same, python

import cellc
from cellc.backends.cache import disk
from cellc.backends.cpu import compiler
from cellc.backends.formats import atomic
from cellc.cli.main import main

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs owners and modes")
NOBODY = 65534


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CELLC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def key(number):
    return f"{number:040x}"


def present():
    return sorted(int(path.stem, 16) for path in disk.entries())


def test_the_least_recently_used_entries_go_first(folder, monkeypatch, capsys):
    monkeypatch.setenv("CELLC_CACHE_MB", str(10 * disk.BLOCK / 1e6))
    for number in range(10):
        disk.write(key(number), b"code")
        os.utime(folder / f"{key(number)}.o", (number, number))
    (folder / "mine.o").write_bytes(bytes(1 << 20))
    assert (present(), disk.read(key(0))) == (list(range(10)), b"code")
    disk.write(key(10), b"code")
    disk.write(key(11), bytes(10 * disk.BLOCK))  # it would push out all others
    assert present() == [0, *range(4, 11)] and (folder / "mine.o").exists()
    (folder / disk.TALLY).unlink()
    for number in range(20, 50):
        disk.write(key(number), b"code")
        assert len(present()) <= 10
    monkeypatch.setenv("CELLC_CACHE_MB", " 250 ")
    main(["cache"])
    assert "MB of at most 250.0 MB" in capsys.readouterr().out


@pytest.mark.parametrize("text", ["1GB", "-1", "nan", "1,5"])
def test_a_wrong_limit_is_named(folder, monkeypatch, text):
    monkeypatch.setenv("CELLC_CACHE_MB", text)
    with pytest.raises(ValueError, match="CELLC_CACHE_MB must be a number of megabytes"):
        disk.write(key(1), b"code")


def test_a_cache_that_keeps_nothing_compiles_each_source_once(folder, monkeypatch):
    monkeypatch.setenv("CELLC_CACHE_MB", "0")
    compiled, plain = [], compiler.kernel_llvm
    monkeypatch.setattr(compiler, "kernel_llvm", lambda *args: compiled.append(args) or plain(*args))
    x = np.ones((3, 41), np.float32)
    assert_same(cellc.compile(lambda x: (x * 71.5).sum(1), x)(x), np.float32([41 * 71.5] * 3))
    assert (len(compiled), list(folder.iterdir())) == (1, [])


def test_a_damaged_entry_is_compiled_again(folder):
    disk.write(key(2), b"other")
    disk.write(key(1), b"code")
    whole = (path := folder / f"{key(1)}.o").read_bytes()
    for damaged in (b"", whole[:20], whole[:-1], whole + b"\n", bytes(36), (folder / f"{key(2)}.o").read_bytes()):
        path.write_bytes(damaged)
        assert disk.read(key(1)) is None
        assert disk.cached(key(1), lambda: b"code") == disk.read(key(1)) == b"code"
    path.unlink()
    path.mkdir()
    with pytest.warns(UserWarning, match="cannot write to its kernel cache"):
        assert disk.cached(key(1), lambda: b"code") == b"code"


@posix
def test_the_cache_is_private_whatever_the_umask(folder):
    before = os.umask(0)
    try:
        disk.write(key(1), b"code")
    finally:
        os.umask(before)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, *disk.entries())] == [0o700, 0o600]


@posix
def test_code_that_others_could_have_written_is_not_read(folder, monkeypatch, capsys):
    disk.write(key(1), b"planted")
    (folder / f"{key(1)}.o").chmod(0o606)
    assert disk.cached(key(1), lambda: b"own") == disk.read(key(1)) == b"own"
    folder.chmod(0o770)
    with pytest.warns(UserWarning, match="does not use its kernel cache.*other users can write to it") as caught:
        assert [disk.cached(key(number), lambda: b"fresh") for number in (1, 2)] == [b"fresh"] * 2
    assert (len(caught), present()) == (1, [1])
    main(["cache"])
    assert "It is not used: other users" in capsys.readouterr().out
    folder.chmod(0o700)
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    with pytest.warns(UserWarning, match="another user owns it"):
        assert disk.cached(key(1), lambda: b"fresh") == b"fresh"


@contextmanager
def as_its_owner(folder, monkeypatch):
    """Modes do not bind root, so root hands the folder to nobody, and becomes nobody."""
    if os.geteuid():
        yield
        return
    for path in (folder, *folder.iterdir()):
        os.chown(path, NOBODY, NOBODY)
    monkeypatch.chdir(folder)  # nobody cannot go through the folders above it
    monkeypatch.setenv("CELLC_CACHE_DIR", ".")
    os.seteuid(NOBODY)
    try:
        yield
    finally:
        os.seteuid(0)


@posix
def test_a_read_only_cache_still_serves(folder, monkeypatch):
    disk.write(key(1), b"kept")
    folder.chmod(0o500)
    with as_its_owner(folder, monkeypatch), pytest.warns(UserWarning, match=os.strerror(errno.EACCES)) as caught:
        assert [disk.cached(key(number), lambda: b"fresh") for number in (1, 2, 3)] == [b"kept", b"fresh", b"fresh"]
    assert (len(caught), present()) == (1, [1])


@posix
def test_a_full_disk_is_one_warning_and_leaves_nothing(folder, monkeypatch):
    import resource

    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # or an import could leave a .pyc file that is cut short
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.warns(UserWarning, match=os.strerror(errno.EFBIG)) as caught:
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, before[1]))
        try:
            results = [disk.cached(key(number), lambda: bytes(999)) for number in (1, 2)]
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert (results, len(caught), list(folder.iterdir())) == ([bytes(999)] * 2, 1, [])


def test_a_trim_removes_what_a_killed_writer_left(folder):
    for name in ("old", "new"):
        (folder / f"{atomic.PARTIAL}{name}").mkdir(parents=True)
    os.utime(folder / f"{atomic.PARTIAL}old", (time.time() - 2 * atomic.ABANDONED_SECONDS,) * 2)
    disk.trim(0)
    assert [path.name for path in folder.iterdir()] == [f"{atomic.PARTIAL}new"]


FILL = """
import multiprocessing, random
from cellc.backends.cache import disk

def fill(seed):
    start.wait()
    for number in random.Random(seed).choices(range(60), k=80):
        content = bytes([number]) * 100 * number
        assert disk.cached(f"{number:040x}", lambda: content) == content

disk.folder()
start = (context := multiprocessing.get_context("fork")).Barrier(6)
with context.Pool(6) as pool:
    pool.map(fill, range(6), 1)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a safe fork")
def test_many_processes_fill_and_trim_one_cache(folder, monkeypatch):
    monkeypatch.setenv("CELLC_CACHE_MB", "0.1")
    result = python("-W", "error::UserWarning", "-c", FILL)
    assert (result.stderr, result.returncode) == ("", 0)
    assert present() and all(disk.read(key(number)) == bytes([number]) * 100 * number for number in present())
    assert not list(folder.glob(".partial*"))
    for number in range(disk.limit() // disk.BLOCK + 1):  # a trim may miss what is written meanwhile, but not the next
        disk.write(key(100 + number), b"code")
    assert sum(disk.entries().values()) <= disk.limit()
