"""Whatever happens to the folder, a kernel runs and is right (trap 46)."""

import errno
import json
import os
import pickle
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import run_script

import inbounds as ib
from inbounds.runtime.cache import store

pytestmark = pytest.mark.opt_level(0)

FILL = """
    import numpy as np
    import inbounds as ib

    @ib.kernel
    def fill(out, value: ib.Const):
        out[ib.global_id()] = value

    def run(value=7):
        out = np.zeros(3, np.int32)
        fill.forall(3)(out, value)
        assert out.tolist() == [value] * 3
"""


@pytest.fixture
def compiles(load, phases):
    """Runs the kernel as a new process would, and says whether that compiled anything."""
    return lambda value=7: bool(phases(load(FILL).run, value))


def test_entries_are_private_json_and_code(compiles, folder):
    umask = os.umask(0)
    try:
        assert [compiles(), compiles()] == [True, False]
    finally:
        os.umask(umask)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert sorted(path.suffix for path in folder.iterdir()) == [".cpu", ".index", ".kernel"]
    for path in folder.iterdir():
        _, _, facts, code = path.read_bytes().split(b"\n", 3)
        assert json.loads(facts)
        assert code.startswith(b"\x7fELF") if path.suffix == ".cpu" else not code


DAMAGE = {
    "emptied": lambda data, other: b"",
    "truncated": lambda data, other: data[:-1],
    "altered": lambda data, other: data[:-2] + bytes([data[-2] ^ 1]) + data[-1:],
    "another kernel's": lambda data, other: other,
    "a pickle": lambda data, other: pickle.dumps(data),
}


@pytest.mark.parametrize("kind", ["index", "kernel", "cpu"])
def test_a_damaged_entry_is_made_again(compiles, folder, kind):
    compiles(8)
    (other,) = folder.glob(f"*.{kind}")
    compiles(7)
    (ours,) = set(folder.glob(f"*.{kind}")) - {other}
    for name, damage in DAMAGE.items():
        ours.write_bytes(damage(ours.read_bytes(), other.read_bytes()))
        assert [compiles(), compiles()] == [True, False], name


def test_what_others_could_write_is_not_trusted(compiles, folder, monkeypatch):
    compiles()
    (code,) = folder.glob("*.cpu")
    code.chmod(0o666)
    assert [compiles(), compiles()] == [True, False]
    code.symlink_to(code.rename(folder / "elsewhere"))
    assert [compiles(), compiles()] == [True, False]
    folder.chmod(0o777)
    before = set(folder.iterdir())
    assert compiles() and compiles(9)
    assert set(folder.iterdir()) == before
    assert "another user" in store.why_unused()


@pytest.mark.parametrize("number", [errno.EROFS, errno.EACCES, errno.ENOSPC])
def test_a_read_only_or_full_folder_still_serves(compiles, folder, monkeypatch, number):
    """The system's refusals are staged, since root may write anywhere."""
    compiles()
    before, real_open = set(folder.iterdir()), os.open

    def refuse(*_):
        raise OSError(number, os.strerror(number))

    def refusing_open(path, flags, *rest):
        if flags & os.O_WRONLY and number == errno.ENOSPC:
            os.close(real_open(path, flags, *rest))
        return refuse() if flags & os.O_WRONLY else real_open(path, flags, *rest)

    monkeypatch.setattr(os, "open", refusing_open)
    monkeypatch.setattr(os, "utime", refuse)
    assert [compiles(), compiles(9), compiles(9)] == [False, True, True]
    assert set(folder.iterdir()) == before


def test_a_file_in_the_folders_place(compiles, folder):
    folder.write_text("mine")
    assert compiles() and compiles()
    assert folder.read_text() == "mine"


def test_switched_off_it_reads_and_writes_nothing(compiles, folder):
    with ib.settings.override(cache=False):
        assert compiles() and not folder.exists()
    compiles()
    with ib.settings.override(cache=False):
        assert compiles()


def test_the_least_recently_used_entries_go_first(folder):
    names = [store.key("test", str(number)) for number in range(12)]
    with ib.settings.override(cache_max_bytes=9000):
        for age, name in enumerate(names):
            store.save(name, store.CacheEntry(None, bytes(1000)))
            os.utime(folder / name, (age, age))
            assert store.load(names[0])
            (folder / "notes.txt").write_bytes(bytes(20000))
            assert sum(status.st_size for _, status in store.files()) <= 9000
    kept = [name for name in names if store.load(name)]
    assert kept == [names[0], *names[-len(kept) + 1 :]] and len(kept) > 5
    assert (folder / "notes.txt").exists()


def test_eight_processes_at_once(tmp_path, folder, compiles):
    script = FILL + "\n    for value in range(2):\n        run(value)"
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: run_script(tmp_path, script), range(8)))
    assert not any(map(compiles, range(2)))
    assert len(list(folder.iterdir())) == 6


def test_a_process_that_finds_its_kernel_does_not_load_the_compiler(tmp_path, compiles):
    assert compiles(0)
    script = FILL + "\n    run(0)\n    import sys\n    print(*sys.modules)"
    loaded = set(run_script(tmp_path, script).stdout.split())
    assert "inbounds.runtime.launch.kernel" in loaded
    parts = "frontend.context", "checks.prover", "codegen.lowering", "codegen.interpreter"
    assert not loaded & {f"inbounds.{part}" for part in parts}


def test_a_compiler_that_changed_before_it_was_loaded_saves_nothing(tmp_path, folder):
    change = "\n    from inbounds.runtime.cache import store\n    store.source_digest = lambda _: 'another'"
    run_script(tmp_path, FILL + change + "\n    run(0)")
    assert not list(folder.glob("*"))


def test_a_writer_killed_half_way(tmp_path, folder, compiles):
    script = (
        FILL
        + """
    import os, resource, signal

    if (child := os.fork()) == 0:  # the system kills it as its largest entry passes this size
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (600, 600))
        run()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGXFSZ
    """
    )
    run_script(tmp_path, script, "-B")
    (half,) = folder.glob("*.tmp")
    assert half.stat().st_size == 600
    os.utime(half, (0, 0))
    assert [compiles(), compiles()] == [True, False]
    assert not half.exists()
