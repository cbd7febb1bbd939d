"""One parser for every variable, and one page that lists them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import DELAY, fill_late, out_of_bounds, run_script

import inbounds as ib
from inbounds.ir import simplify
from inbounds.runtime.launch.arguments import Arguments
from inbounds.support.settings import Settings

ROOT = Path(__file__).parents[2]


def test_flags_in_any_case():
    for text, meaning in {
        "1": True,
        "On": True,
        " YES ": True,
        "true": True,
        "0": False,
        "OFF": False,
        "": True,
    }.items():
        assert Settings({"INBOUNDS_CACHE": text}).cache is meaning


@pytest.mark.parametrize(
    ("name", "text"), [("sync", "2"), ("cache_max_bytes", "1G"), ("cpu_threads", "0"), ("checks", "none")]
)
def test_a_bad_value_names_its_variable(name, text):
    settings = Settings({f"INBOUNDS_{name.upper()}": text})
    for use in (settings.verify, lambda: getattr(settings, name)):
        with pytest.raises(ib.SettingError, match=f"INBOUNDS_{name.upper()} is '{text}', but must be"):
            use()
    with pytest.raises(ib.SettingError, match=name), ib.settings.override(**{name: text}):
        pass


def test_a_bad_value_stops_the_first_launch(tmp_path):
    script = """
        import inbounds as ib

        @ib.kernel
        def nothing():
            pass

        try:
            nothing.forall(1)()
        except ib.SettingError as error:
            print(error)
    """
    assert (
        "INBOUNDS_REQUIRE_CUDA is 'maybe'"
        in run_script(tmp_path, script, INBOUNDS_REQUIRE_CUDA="maybe").stdout
    )


def test_there_are_no_other_settings():
    with pytest.raises(ib.SettingError, match="no setting `unchecked`"):
        ib.settings.unchecked = True
    assert not hasattr(ib.settings, "unchecked")


def test_the_page_lists_every_setting():
    listed = re.findall(r"^\| `INBOUNDS_(\w+)`", (ROOT / "docs/settings.md").read_text(), re.MULTILINE)
    assert sorted(map(str.lower, listed)) == sorted(re.findall(r"(\w+)=", repr(Settings({}))))


def test_the_benchmarks_refuse_the_host_fallback():
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "INBOUNDS_HOST_FALLBACK": "1"}
    command = [sys.executable, "-c", "import measure; measure.command_line('')"]
    result = subprocess.run(command, cwd=ROOT / "benchmarks", env=environment, capture_output=True, text=True)
    assert (result.returncode, "timings invalid" in result.stderr) == (1, True)


def test_with_sync_a_launch_raises_its_own_fault(device):
    a = ib.zeros(4, np.int32, device)
    for _ in range(3):
        fill_late.forall(4)(a, 1, 0)
    with ib.settings.override(sync=True), out_of_bounds("out[ib.global_id() + delay(trips)]", 4, (4,)):
        fill_late.forall(5)(a, 1, DELAY // 8)


@pytest.fixture
def audited():
    @ib.kernel
    def kernel(out, files, n, x: ib.f16):
        for k in range(n):
            out[k, ib.global_id()] = files[0][k] + x

    def launch(device="cpu"):
        out = ib.zeros((3, 4), np.float32, device)
        kernel.forall(4)(out[::-1], ib.pack([b"\1\2\3"], device), 2, 0.1)
        return out.numpy()[:, 0].round().tolist()

    with ib.settings.override(audit=True):
        yield launch


def test_the_audit_passes_a_right_launch(audited, device):
    assert audited(device) == audited(device) == [0, 2, 1]


def test_the_audit_finds_a_wrong_word(audited, monkeypatch):
    number = Arguments.add_number

    def wrong(self, *args):
        spec = number(self, *args)
        self.words[-1] += 2**40 * isinstance(self.words[-1], int)
        return spec

    monkeypatch.setattr(Arguments, "add_number", wrong)
    with pytest.raises(ib.LaunchError, match=r"audit .* `n` is 1099511627778, but the code assumes"):
        audited()


def test_the_audit_verifies_the_ir_between_passes(audited, monkeypatch):
    remove_unused, seen = simplify.remove_unused, []
    monkeypatch.setattr("inbounds.checks.placement.verify", lambda program: seen.append("verify"))
    monkeypatch.setattr(
        simplify, "remove_unused", lambda program: seen.append("simplify") or remove_unused(program)
    )
    with ib.settings.override(cache=False):
        audited()
    assert seen[-2:] == ["verify", "simplify"]
