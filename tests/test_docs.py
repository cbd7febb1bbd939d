"""The code in the README and the guides runs, and prints what they say it does.

A page's blocks run in order and share their variables. Of a shell block, the `inbounds` commands run.
A `text` block is how the output of the block before it starts, where `...` stands for anything.
"""

import doctest
import glob
import re
import shlex
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from harness import skip_without_extras

from inbounds.cli import main

ROOT = Path(__file__).parent.parent
PAGES = ["README.md", "CHANGELOG.md", *(f"docs/{page.name}" for page in sorted(ROOT.glob("docs/*.md")))]
FRAGMENTS = "docs/language.md", "docs/runtime.md", "docs/images.md"  # Their code shows syntax alone.
PROGRAMS = [page for page in PAGES if page not in FRAGMENTS and "```python\n" in (ROOT / page).read_text()]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def run_python(source, namespace, path):
    path.write_text(source)  # Kernels are compiled from their files.
    exec(compile(source, str(path), "exec"), namespace)


def run_commands(source):
    for line in source.splitlines():
        if line.startswith("inbounds "):
            words = shlex.split(line, comments=True)[1:]
            with pytest.raises(SystemExit) as stop:
                main([name for word in words for name in sorted(glob.glob(word)) or [word]])
            assert stop.value.code == 0, line


@pytest.mark.parametrize("page", PROGRAMS)
def test_code_blocks(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_images()
    skip_without_extras((ROOT / page).read_text())
    blocks = BLOCK.findall((ROOT / page).read_text())
    assert blocks
    namespace, printed = {"__name__": "__main__"}, ""
    for number, (language, source) in enumerate(blocks):
        if language == "python":
            run_python(source, namespace, tmp_path / f"block_{number}.py")
        elif language == "sh":
            run_commands(source)
        elif language == "text":
            matches = doctest.OutputChecker().check_output(source + "...", printed, doctest.ELLIPSIS)
            assert matches, f"{page} shows\n{source}\nbut the code printed\n{printed}"
        printed = capsys.readouterr().out


def write_images():
    """The two files that any page may take as given."""
    data = imagecodecs.htj2k_encode(np.zeros((40, 50, 3), np.uint8), reversible=True)
    for name in ("a.jph", "b.jph"):
        Path(name).write_bytes(data)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https?:)([^)#\s]+)[^)]*\)", BLOCK.sub("", (ROOT / page).read_text()))
    assert links or page != "README.md"
    assert [link for link in links if not ((ROOT / page).parent / link).exists()] == []
