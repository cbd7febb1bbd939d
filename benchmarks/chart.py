"""Draws the README's chart from the rows of `images.py`.

python benchmarks/chart.py benchmarks/results/images.json docs/decoding.svg
"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

FILES = {"htj2k lossless": "HTJ2K, lossless", "part1 lossless": "JPEG 2000, lossless", "jpeg": "JPEG"}
WORKLOADS = {
    "tiles256": "256² tiles",
    "tiles512": "512² tiles",
    "mixed": "mixed sizes",
    "frames4k": "4K frames",
}
SIDES = {
    "ours Mpixel/s": ("inbounds", "#1f6feb", -0.2),
    "peer Mpixel/s": ("NVIDIA's fastest", "#9aa4af", 0.2),
}


def draw(results: Path, picture: Path) -> None:
    found = json.loads(results.read_text())
    rows = {row["row"]: row for row in found["rows"]}
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "inbounds", "font.size": 9}
    figure, panels = plt.subplots(1, len(FILES), figsize=(9, 2.3), sharey=True, layout="constrained")
    for panel, (job, title) in zip(panels, FILES.items(), strict=True):
        own = [rows[f"{job} {workload}"] for workload in WORKLOADS]
        for column, (label, color, shift) in SIDES.items():
            rates = [row[column] / 1000 for row in own]
            bars = panel.barh(np.arange(len(own)) + shift, rates, 0.4, color=color, label=label)
            if label == "inbounds":
                panel.bar_label(bars, [f"{row['ratio']:.1f}×" for row in own], padding=2)
        panel.set(title=title, xlabel="Gpixel/s decoded", xmargin=0.18)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(range(len(WORKLOADS)), WORKLOADS.values())
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    figure.savefig(picture, metadata={"Date": None})


if __name__ == "__main__":
    draw(*map(Path, sys.argv[1:]))
