"""The ways to start the command."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import inbounds as ib


def test_version_through_python_m():
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-m", "inbounds", "--version"]
    assert subprocess.check_output(command, env=environment, text=True) == f"inbounds {ib.__version__}\n"


@pytest.mark.parametrize("command", ["decode", "encode", "transcode", "info", "doctor", "cache"])
def test_help(cli, command):
    assert command in cli("--help").out
    result = cli(command, "-h")
    assert result.status == 0
    assert f"inbounds {command}" in result.out
    assert not re.search(r"<\w|\{\w", result.out + cli("--help").out)


def test_the_usage_line(cli):
    assert "inbounds transcode [OPTIONS] SRC... DST" in cli("transcode", "-h").out


def test_the_reference_page_is_current():
    script = runpy.run_path(str(Path(__file__).parents[2] / "docs/make_cli.py"))
    assert script["PAGE"].read_text() == script["reference"](), "run `python docs/make_cli.py`"
