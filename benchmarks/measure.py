"""What the benchmarks share: timing, and a table that is also written as JSON."""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

import inbounds as ib

NOTHING_WANTED = 5  # the exit status when the filter names no row


def command_line(description: str | None) -> argparse.ArgumentParser:
    if ib.settings.host_fallback:
        raise SystemExit("error: INBOUNDS_HOST_FALLBACK is set, which makes timings invalid; unset it")
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("filter", nargs="*", help="measure only the rows whose name holds one of these")
    parser.add_argument("--json", type=Path, help="where to write the rows")
    return parser


def is_wanted(name: str, options: argparse.Namespace) -> bool:
    return not options.filter or any(part in name for part in options.filter)


def median_seconds(work: Callable[[], object], runs: int, warm_up: int = 1) -> float:
    """Wall-clock time with the device synchronised. What `work` gives is dropped outside the clock."""
    times = []
    for _ in range(warm_up + runs):
        ib.synchronize()
        start = time.perf_counter()
        result = work()
        ib.synchronize()
        times.append(time.perf_counter() - start)
        del result
    return statistics.median(times[warm_up:])


def report_each(races: dict[str, Callable[[], dict[str, Any]]], options: argparse.Namespace) -> None:
    """Measures the wanted rows. Each is printed as it ends, so a run that is cut short loses no others."""
    rows = []
    for name, measure in races.items():
        if is_wanted(name, options):
            rows.append({"row": name, **measure()})
            print(json.dumps(rows[-1]), flush=True)
    report(rows, options.json)


def report(rows: list[dict[str, Any]], path: Path | None) -> None:
    if not rows:
        print("no row has such a name")
        raise SystemExit(NOTHING_WANTED)
    machine = "; ".join(device.description for device in ib.devices())
    columns = list(dict.fromkeys(name for row in rows for name in row))
    table = Table(*columns, caption=machine, box=None)
    for row in rows:
        table.add_row(*(_cell(row.get(name, "")) for name in columns))
    Console(width=160).print(table)
    if path:
        path.write_text(json.dumps({"machine": machine, "rows": rows}, indent=1) + "\n")


def _cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if value >= 100 else f"{value:.3f}" if value < 2 else f"{value:.2f}"
