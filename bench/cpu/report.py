"""The results as Markdown and as a chart."""

import importlib.metadata
import json
import re
import statistics
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import mortar

from .chart import draw
from .grid import Cell
from .scaling import Figures

LETTERS = {"eager": "e", "compile": "c", "onnxruntime": "o", "ggml": "g", "torchao": "a"}


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def pivot(
    cells: list[Cell],
    row: Callable[[Cell], str],
    column: Callable[[Cell], str],
    entry: Callable[[list[Cell]], str],
) -> str:
    rows, columns = (dict.fromkeys(map(key, cells)) for key in (row, column))

    def at(name: str, head: str) -> str:
        return entry([cell for cell in cells if (row(cell), column(cell)) == (name, head)])

    return table(["", *columns], ([name, *(at(name, head) for head in columns)] for name in rows))


def shape(cell: Cell) -> str:
    return f"{cell.tokens} \N{MULTIPLICATION SIGN} {cell.width}"


def operation(cell: Cell) -> str:
    return f"`{cell.operation}`"


def loses(cell: Cell) -> bool:
    """In three rounds of four."""
    return cell.speed_up.high < 1


def mean(cells: Iterable[Cell]) -> str:
    return f"{statistics.geometric_mean(cell.speed_up.middle for cell in cells):.2f}"


def speed_ups(cells: list[Cell]) -> str:
    def entry(cell: Cell) -> str:
        text = f"{cell.speed_up.middle:.1f}{LETTERS[cell.best_peer]}"
        return f"**{text}**" if cell.speed_up.middle < 1 else text

    return " ".join(map(entry, cells))


def summary(cells: list[Cell], ggml: str, isa: str) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = (f"{n} {importlib.metadata.version(n)}" for n in ("torch", "torchao", "onnxruntime"))
    worst = min(cells, key=lambda cell: cell.speed_up.middle)
    spreads = [(c.speed_up.high - c.speed_up.low) / c.speed_up.middle for c in cells]
    threads, slower = max(c.threads for c in cells), [c for c in cells if c.speed_up.middle < 1]
    return (
        f"{model[1] if model else 'An unknown CPU'}, {threads} thread{'s' * (threads > 1)}, "
        f"Mortar on {isa}.\n"
        f"Peers: {', '.join(versions)}, ggml {ggml}.\n\n"
        f"The geometric mean of the {len(cells)} cells is **{mean(cells)}**. "
        f"{len(slower)} are under 1, {sum(map(loses, slower))} of them in three rounds of four.\n"
        f"The least is {worst.speed_up.middle:.2f}: "
        f"{operation(worst)}, {worst.dtype}, {shape(worst)}.\n"
        f"A cell's quartiles lie {statistics.median(spreads):.0%} apart at the median, "
        f"and {max(spreads):.0%} at most."
    )


def one_token(cells: list[Cell]) -> str:
    """Threads don't matter there, so each of their counts is one more sample."""
    own = statistics.median(cell.microseconds["mortar"] for cell in cells)
    return f"{own:.1f} ({own * float(mean(cells)):.1f})"


def grid_sections(cells: list[Cell], ggml: str) -> dict[str, str]:
    def by_dtype(tokens: int, entry: Callable[[list[Cell]], str]) -> str:
        chosen = [cell for cell in cells if cell.tokens == tokens]
        return pivot(chosen, operation, lambda cell: cell.dtype, entry)

    return {
        "summary": summary(cells, ggml, mortar.isas()[0]),
        "cells": pivot(cells, lambda cell: f"{operation(cell)} {cell.dtype}", shape, speed_ups),
        "copy": by_dtype(8192, lambda each: ", ".join(f"{c.to_copy.middle:.2f}" for c in each)),
        "token": by_dtype(1, one_token),
    }


def avx2_section(cells: list[Cell], ggml: str) -> str:
    def entry(each: list[Cell]) -> str:
        return f"{mean(each)} ({min(cell.speed_up.middle for cell in each):.2f})"

    return f"{summary(cells, ggml, 'avx2')}\n\n{pivot(cells, operation, shape, entry)}"


def scaling_section(results: dict[str, Figures]) -> str:
    def line(name: str) -> list[str]:
        each = {work: figures[name] for work, figures in results.items()}
        worst = max(each, key=each.__getitem__)
        return [name, f"{statistics.median(each.values()):.2f}", f"{each[worst]:.2f}, {worst}"]

    return table(["Time", "Median", "Worst"], map(line, next(iter(results.values()))))


class Output:
    def __init__(self, root: Path, publish: bool) -> None:
        self.folder, self.docs = root / "build" / "bench", root / "docs" if publish else None
        self.folder.mkdir(parents=True, exist_ok=True)

    def grid(self, cells: list[Cell], ggml: str, avx2: bool) -> None:
        name = "avx2" if avx2 else "grid"
        (self.folder / f"{name}.json").write_text(json.dumps([cell._asdict() for cell in cells]))
        self._write(
            name, {"avx2": avx2_section(cells, ggml)} if avx2 else grid_sections(cells, ggml)
        )
        if not avx2:
            draw(cells, (self.docs or self.folder) / "speed.svg")

    def scaling(self, results: dict[str, Figures]) -> None:
        self._write("scaling", {"scaling": scaling_section(results)})

    def _write(self, name: str, sections: dict[str, str]) -> None:
        (self.folder / f"{name}.md").write_text("\n\n".join(sections.values()) + "\n")
        print(f"\n{next(iter(sections.values()))}\n\nThe tables are in {self.folder / name}.md")
        if self.docs is None:
            return
        page = (self.docs / "performance.md").read_text()
        for section, text in sections.items():
            start = page.index(marker := f"<!-- {section} -->\n") + len(marker)
            page = f"{page[:start]}\n{text}\n\n{page[page.index('<!-- end -->', start) :]}"
        (self.docs / "performance.md").write_text(page)
