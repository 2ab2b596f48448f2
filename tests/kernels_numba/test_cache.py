"""The disk cache gives the right code or none."""

import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import llvmlite
import numba
import numpy as np
import pytest
from numba.core.compiler import CompileResult

from kernels_numba import cache, internals, jit
from kernels_numba.lanes import INT64, call

ROOT = Path(__file__).parents[2]
posix = pytest.mark.skipif(not hasattr(os, "geteuid"), reason="needs owners and modes")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTODIFF_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_sources", lambda: b"as if nobody edits the library meanwhile")
    return tmp_path / "cache"


def first_plus_triple(builder, values):
    return builder.add(builder.load(values[0]), builder.mul(values[1], INT64(3)))


def is_compiled():
    """Ask for a kernel, check it, and say whether that took the compiler."""
    emitted = []

    def emit(builder, values):
        emitted.append(True)
        return first_plus_triple(builder, values)

    kernel = jit.compile_emitted("first_plus_triple", [jit.Array(np.int64), int], emit)
    assert kernel(np.array([5]), 2) == 11
    return bool(emitted)


def total(array):
    return array[0] + array[1]


def test_a_kernel_is_compiled_once():
    assert [is_compiled(), is_compiled()] == [True, False]


def test_a_native_kernel_keeps_its_facts():
    assert jit.recall("native") is None
    jit.compile_native(
        "native", jit.native_module([jit.Array(np.int64), int], first_plus_triple), "fact"
    )
    kernel, facts = jit.recall("native")
    assert (kernel(np.array([1]), 1), facts) == (4, "fact")
    with pytest.raises(TypeError):
        kernel(np.array([1]), 1.5)


def test_each_signature_has_its_own_file(folder):
    for dtype in ["f4", "f8"] * 2:
        assert jit.compile_function(total, [jit.Array(dtype)])(np.array([2, 4], dtype)) == 6
    assert len(os.listdir(folder)) == 2


DAMAGE = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[:-1],
    "zeroed": lambda content: content[:2000] + bytes(64) + content[2064:],
    "foreign": lambda content: b"not a kernel" * 100,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_a_miss_and_is_repaired(damage, folder):
    is_compiled()
    (path,) = folder.iterdir()
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert [is_compiled(), is_compiled()] == [True, False]


@pytest.mark.parametrize("kind", ["another entry", "folder", pytest.param("pipe", marks=posix)])
def test_something_else_under_an_entrys_name_is_a_miss(kind, folder):
    cache.write("other", b"other")
    path = cache._path("key")
    if kind == "another entry":
        shutil.copy(cache._path("other"), path)
    else:
        (os.mkdir if kind == "folder" else os.mkfifo)(path)
    assert cache.read("key") is None
    cache.write("key", b"content")
    assert cache.read("key") == (None if kind == "folder" else b"content")
    assert len(os.listdir(folder)) == 2


@pytest.mark.parametrize("number", [errno.EROFS, errno.ENOSPC, errno.EACCES])
@pytest.mark.parametrize("call", ["mkdir", "open", "replace"])
def test_a_refusing_disk_is_a_miss_and_leaves_nothing(call, number, folder, monkeypatch):
    def refuse(*args, **kwargs):
        raise OSError(number, os.strerror(number))

    with monkeypatch.context() as patch:
        patch.setattr(os, call, refuse)
        cache.write("key", b"content")
        assert cache.read("key") is None
    assert not list(folder.glob("*"))


def test_a_warm_cache_that_is_read_only_still_serves(monkeypatch):
    def refuse(*args):
        raise OSError(errno.EROFS, "read-only")

    cache.write("key", b"content")
    monkeypatch.setattr(os, "utime", refuse)
    assert cache.read("key") == b"content"


@posix
@pytest.mark.parametrize("home", ["missing", "file"])
def test_kernels_work_without_a_home(home, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.delenv("AUTODIFF_CACHE")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / home))
    assert is_compiled()
    assert os.listdir(tmp_path) == ["file"]


@posix
@pytest.mark.parametrize("fault", ["group", "world", "owner", "file"])
def test_what_somebody_else_could_write_is_ignored(fault, folder, monkeypatch):
    cache.write("key", b"content")
    assert (folder.stat().st_mode & 0o777, cache.read("key")) == (0o700, b"content")
    if fault == "owner":
        monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    elif fault == "file":
        cache._path("key").chmod(0o666)
    else:
        folder.chmod(0o770 if fault == "group" else 0o707)
    assert cache.read("key") is None
    cache.write("other", b"content")
    assert len(os.listdir(folder)) == 1 + (fault == "file")


def test_the_least_recently_used_go_and_strangers_stay(folder, monkeypatch):
    monkeypatch.setenv("AUTODIFF_CACHE_MEGABYTES", "0.0035")
    for age, key in enumerate("abc"):
        cache.write(key, bytes(1000))
        os.utime(cache._path(key), (100 + age, 100 + age))
    stranger, leftover = folder / "mine.kernel", folder / f"{'0' * 40}.kernel.{'0' * 16}.part"
    for path in (stranger, leftover):
        path.write_bytes(bytes(5000))
        os.utime(path, (1, 1))
    assert cache.read("a")
    cache.write("d", bytes(1000))
    cache.write("e", bytes(4000))
    assert [key for key in "abcde" if cache.read(key)] == ["a", "c", "d"]
    assert (stranger.exists(), leftover.exists()) == (True, False)


def test_small_writes_keep_to_the_cap_and_seldom_list_the_folder(folder, monkeypatch):
    monkeypatch.setenv("AUTODIFF_CACHE_MEGABYTES", "0.064")
    listed, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: listed.append(path) or listdir(path))
    cache.write("large", bytes(60_000))
    os.utime(cache._path("large"), (1, 1))
    for key in range(60):
        cache.write(str(key), bytes(68))
        assert sum(os.path.getsize(folder / name) for name in listdir(folder)) <= 64_000
    assert listed.count(folder) <= 7
    assert (cache.read("large"), cache.read("0")) == (None, bytes(68))


@pytest.mark.parametrize("text", ["big", "-1", "nan"])
def test_a_bad_cap_is_named(text, monkeypatch):
    monkeypatch.setenv("AUTODIFF_CACHE_MEGABYTES", text)
    with pytest.raises(ValueError, match=f"AUTODIFF_CACHE_MEGABYTES is '{text}'"):
        cache.write("key", b"content")


def test_off_neither_reads_nor_writes(folder, tmp_path, monkeypatch):
    is_compiled()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AUTODIFF_CACHE", "off")
    assert is_compiled()
    assert (os.listdir(tmp_path), len(os.listdir(folder))) == (["cache"], 1)


@pytest.mark.skipif(sys.platform != "linux", reason="other platforms have other defaults")
@pytest.mark.parametrize(
    ("base", "expected"), [("{}/x", "x"), ("", ".cache"), ("relative", ".cache")]
)
def test_the_default_folder(base, expected, tmp_path, monkeypatch):
    monkeypatch.delenv("AUTODIFF_CACHE")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", base.format(tmp_path))
    cache.write("key", b"content")
    assert len(os.listdir(tmp_path / expected / "numba-autodiff")) == 1


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (sys, "version", "4"),
        (np, "__version__", "9"),
        (numba, "__version__", "9"),
        (llvmlite, "__version__", "9"),
        (numba.config, "BOUNDSCHECK", 1),
        (numba.config, "OPT", 1),
        (internals, "processor", lambda: ("x", "y", "z")),
    ],
)
def test_another_toolchain_is_a_miss(owner, name, value, monkeypatch):
    assert [jit.remembered("fact", lambda new=new: new) for new in (1, 2)] == [1, 1]
    monkeypatch.setattr(owner, name, value)
    assert jit.remembered("fact", lambda: 3) == 3


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (CompileResult, "_reduce"),
        (CompileResult, "_rebuild"),
    ],
)
def test_kernels_work_if_numbas_private_api_changes(owner, name, folder, monkeypatch):
    monkeypatch.setattr(owner, name, None)
    internals._passes_self_test.cache_clear()
    try:
        assert is_compiled()
    finally:
        internals._passes_self_test.cache_clear()
    assert not folder.exists()


def test_code_that_does_not_load_is_compiled_again(monkeypatch):
    is_compiled()
    jit.compile_native(
        "native", jit.native_module([], lambda builder, _: call(builder, "clock", INT64))
    )
    monkeypatch.setattr(llvmlite.binding, "address_of_symbol", lambda name: None)
    assert is_compiled()
    assert jit.recall("native") is None


PROGRAM = """
import json, sys
import numpy as np
from autodiff.compiler import drafts
from autodiff.func import hessian, jit, vmap

lowered, lower = [], drafts.lower
drafts.lower = lambda *arguments: lowered.append(1) or lower(*arguments)
sources = []
for dtype in sys.argv[1:]:
    x = np.linspace(0, 1, 40, dtype=dtype).reshape(20, 2)
    f = jit(vmap(hessian(lambda x: np.sin(x[0]) * x[1])))
    np.testing.assert_allclose(f(x)[:, 0, 1], np.cos(x[:, 0]), rtol=8 * np.finfo(dtype).eps)
    sources += [kernel.source for kernel in f.explain(x).kernels]
print(json.dumps([sources, bool(lowered), "scipy.linalg" in sys.modules]))
"""

OWN_KERNEL = """
import numba
assert numba.njit(lambda a: (a @ a).sum())(np.eye(3)) == 3
"""


@pytest.fixture
def library(tmp_path):
    """A copy that a test may upgrade."""
    for package in ("autodiff", "kernels_numba"):
        shutil.copytree(ROOT / package, tmp_path / "site" / package)
    return tmp_path / "site"


def start(library, program, *arguments):
    command = [sys.executable, "-W", "error", "-c", program, *arguments]
    return subprocess.Popen(command, cwd=library, stdout=subprocess.PIPE, text=True)


def finish(process):
    output, _ = process.communicate()
    assert process.returncode == 0
    return json.loads(output)


def test_processes_race_and_the_next_compiles_nothing_until_an_upgrade(library):
    for process in [start(library, PROGRAM, *order) for order in (["f4", "f8"], ["f8", "f4"])]:
        finish(process)
    warm = finish(start(library, PROGRAM + OWN_KERNEL, "f4", "f8"))
    assert warm == [["disk", "disk"], False, False]
    with open(library / "autodiff/compiler/pipeline.py", "a") as file:
        file.write("# a new version\n")
    assert finish(start(library, PROGRAM, "f8"))[0] == ["compiler"]


@pytest.mark.parametrize("package", ["autodiff", "kernels_numba"])
def test_a_process_that_outlives_an_upgrade_stores_nothing(package, library, folder):
    program = f"""
import os, time
from kernels_numba import cache
os.utime("{package}/__init__.py", (time.time(), time.time()))
cache.write("key", b"old code")
print(0)
"""
    finish(start(library, program))
    assert not folder.exists()


def test_readers_never_see_a_mixture_while_others_write_and_evict(library, folder, monkeypatch):
    monkeypatch.setenv("AUTODIFF_CACHE_MEGABYTES", "0.25")
    program = """
import sys
from kernels_numba import cache
hits = 0
for turn in range(400):
    key = turn * int(sys.argv[1]) % 7
    cache.write(str(key), bytes([key]) * (50_000 + turn))
    for other in range(7):
        if content := cache.read(str(other)):
            assert content.count(other) == len(content) >= 50_000
            hits += 1
print(hits)
"""
    assert all(map(finish, [start(library, program, str(step)) for step in (1, 2, 3, 4)]))
    assert 0 < sum(path.stat().st_size for path in folder.iterdir()) <= 250_000
    assert not list(folder.glob("*.part"))
