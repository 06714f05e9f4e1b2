"""Every cell's speed-up as a dot, by operation and shape."""

import statistics
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from .grid import Cell

COLOURS = {"f32": "#1b6ca8", "f16": "#e08e0b", "bf16": "#2e8b57"}
TICKS = (1, 2, 4, 8)


def draw(cells: list[Cell], path: Path) -> None:
    operations = list(dict.fromkeys(cell.operation for cell in cells))
    shapes = list(dict.fromkeys((cell.tokens, cell.width) for cell in cells))
    figure = Figure(figsize=(11, 3.9), layout="constrained")
    panels = figure.subplots(1, len(shapes), sharex=True, sharey=True, squeeze=False)[0]
    for panel, shape in zip(panels, shapes, strict=True):
        here = [cell for cell in cells if (cell.tokens, cell.width) == shape]
        for place, (dtype, colour) in enumerate(COLOURS.items()):
            dots = [cell for cell in here if cell.dtype == dtype]
            heights = [operations.index(cell.operation) + (place - 1) / 5 for cell in dots]
            gains = [cell.speed_up.middle for cell in dots]
            panel.plot(gains, heights, "o", markersize=3.5, color=colour, label=dtype)
        mean = statistics.geometric_mean(cell.speed_up.middle for cell in here)
        panel.set_title(f"{shape[0]} \N{MULTIPLICATION SIGN} {shape[1]}\nmean {mean:.1f}", size=10)
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set_xscale("log")
        panel.set_xticks(TICKS, map(str, TICKS))
        panel.minorticks_off()
        panel.grid(color="0.9")
    panels[0].set_yticks(range(len(operations)), operations)
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.supxlabel("Speed-up over the best peer of each cell, on one thread and on all", size=10)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "mortar"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
