"""What `explain` shows."""

import html
import re

import numpy as np
import pytest

import inbounds as ib


@ib.function
def look_up(table, code):
    return table[code & 3]


@ib.kernel
def kernel(out, bounds, values, x):
    r = ib.global_id()
    total = 0
    for j in range(bounds[r]):
        total += x[values[j]] + look_up(x, j) + look_up(x, r)
    if r < len(out):
        out[r] = total


def explain(rows=4, out=None):
    out = np.zeros(4) if out is None else out
    return kernel.forall(4).explain(out, np.ones(rows, int), np.zeros(4, int), np.ones(4))


def annotations(report):
    """What each row of carets underlines, and the words after it."""
    found, source = {}, ""
    for line in str(report).splitlines():
        if match := re.fullmatch(r" +(\^+) (.*)", line):
            found[source[slice(*match.span(1))]] = match[2]
        else:
            source = line
    return found


def test_text_underlines_each_access_with_its_fate_and_a_reason():
    report = explain()
    assert str(report).startswith("kernel: 1 proved, 3 at launch, 1 hoisted, 1 in place\n")
    assert f'File "{__file__}", in look_up' in str(report) and repr(report) == str(report)
    notes = annotations(report)
    assert notes.pop("range(bounds[r])").startswith("not vectorised: the kernel has a loop")
    assert notes.keys() == {"bounds[r]", "values[j]", "x[values[j]]", "table[code & 3]", "out[r]"}
    assert notes["out[r]"].startswith("proved, axis 0 of out")
    assert re.match(r"at launch.*<= len\(bounds\)", notes["bounds[r]"])
    loop = next(entry.lineno for entry in report.checks if entry.text == "bounds[r]")
    assert re.match(f"hoisted.*before the loop on line {loop}", notes["values[j]"])
    assert re.match(r"in place.*`values\[j\]`.*loaded from memory.*0 <= i < len\(x\)", notes["x[values[j]]"])


def test_a_failed_launch_test_is_shown():
    assert re.match(
        r"in place.*fail its launch test.*len\(bounds\)", annotations(explain(rows=3))["bounds[r]"]
    )


@pytest.mark.parametrize(
    ("settings", "access", "reason"),
    [
        ({"hoist": False}, "values[j]", "hoisting is switched off"),
        ({"launch_checks": False}, "bounds[r]", "launch tests are switched off"),
        ({"checks": "in_place"}, "out[r]", "analyses nothing"),
    ],
)
def test_a_setting_that_keeps_a_check_is_named(settings, access, reason):
    with ib.settings.override(**settings):
        assert reason in annotations(explain())[access]


def test_html_is_the_text_escaped_and_coloured():
    report = explain()
    page = report._repr_html_()
    assert html.unescape(re.sub(r"</?(pre|span)\b[^>]*>", "", page)) == str(report)
    assert "r &lt; len(out)" in page and "code &amp; 3" in page
    assert len(set(re.findall(r"color:(#\w+)", page))) == 4


def test_explaining_runs_nothing():
    out = np.zeros(4)
    assert len(explain(out=out).checks) == 6 and not out.any()
