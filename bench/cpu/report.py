"""The results as Markdown and as a chart."""

import importlib.metadata
import json
import re
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path

import mortar

from .awkward import VALUES, Case
from .chart import draw
from .grid import Cell
from .scaling import Figures

TIMES = "\N{MULTIPLICATION SIGN}"


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def operation(cell: Cell | Case) -> str:
    return f"`{cell.operation}`"


def mean(cells: Iterable[Cell]) -> str:
    return f"{statistics.geometric_mean(cell.speed_up.middle for cell in cells):.2f}"


def summary(cells: list[Cell], peers: str, isa: str) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = (f"{n} {importlib.metadata.version(n)}" for n in ("torch", "torchao", "onnxruntime"))
    threads = max(cell.threads for cell in cells)
    longer = [cell for cell in cells if cell.tokens > 1] or cells
    return (
        f"{model[1] if model else 'An unknown CPU'}, {threads} thread{'s' * (threads > 1)}, "
        f"Mortar on {isa}.\nPeers: {', '.join(filter(None, (*versions, peers)))}.\n\n"
        f"The geometric mean of the {len(cells)} cells is **{mean(cells)}**, "
        f"and {mean(longer)} without those of one token."
    )


def by_operation(cells: list[Cell]) -> str:
    def line(name: str) -> list[str]:
        own = [cell for cell in cells if cell.operation == name]
        means = (mean(cell for cell in own if cell.dtype == dtype) for dtype in dtypes)
        large = [cell for cell in own if cell.tokens == 8192]
        to_copy = (max(c.to_copy.middle for c in large if c.threads == n) for n in threads if large)
        one_token = [cell.microseconds["mortar"] for cell in own if cell.tokens == 1]
        call = f"{statistics.median(one_token):.1f} µs" if one_token else ""
        return [f"`{name}`", *means, ", ".join(f"{ratio:.2f}" for ratio in to_copy), call]

    dtypes = dict.fromkeys(cell.dtype for cell in cells)
    threads = sorted({cell.threads for cell in cells})
    head = ["", *dtypes, "Time over a copy's", "One token"]
    return table(head, map(line, dict.fromkeys(cell.operation for cell in cells)))


def losers(cells: list[Cell]) -> str:
    """A cell loses beyond the noise if it does so in three rounds of four."""

    def line(cell: Cell) -> list[str]:
        work = f"{operation(cell)}, {cell.dtype}, {cell.tokens} {TIMES} {cell.width}"
        return [work, str(cell.threads), cell.best_peer, f"{cell.speed_up.middle:.2f}"]

    lost = sorted(
        (cell for cell in cells if cell.speed_up.high < 1), key=lambda c: c.speed_up.middle
    )
    if not lost:
        return "No cell loses in three rounds of four."
    lead = f"Cells that lose in three rounds of four: {len(lost)}."
    return f"{lead}\n\n{table(['Work', 'Threads', 'Best peer', 'Speed-up'], map(line, lost))}"


def worst_cases(cases: list[Case]) -> str:
    def line(name: str) -> list[str]:
        own = [case for case in cases if kind_of(case) == name]
        worst = max(own, key=lambda case: case.ratio.middle)
        return [
            name,
            "ordinary values" if worst.kind in VALUES else "eager PyTorch",
            f"{statistics.median(case.ratio.middle for case in own):.2f}",
            f"{worst.ratio.middle:.2f}: {operation(worst)}, {worst.dtype}"
            + (f", {worst.kind}" if worst.kind != name else ""),
        ]

    def kind_of(case: Case) -> str:
        groups = {"transposed|other": "strides", "weight": "broadcasts", r"\d": "narrow"}
        return next((name for key, name in groups.items() if re.search(key, case.kind)), case.kind)

    head = ["Input", "Time over that of", "Median", "Worst"]
    return table(head, map(line, dict.fromkeys(map(kind_of, cases))))


def scaling_section(results: dict[str, Figures]) -> str:
    def line(name: str) -> list[str]:
        each = {work: figures[name] for work, figures in results.items()}
        worst = max(each, key=each.__getitem__)
        return [name, f"{statistics.median(each.values()):.2f}", f"{each[worst]:.2f}, {worst}"]

    return table(["Time", "Median", "Worst"], map(line, next(iter(results.values()))))


class Output:
    def __init__(self, root: Path, publish: bool, avx2: bool) -> None:
        self.folder, self.docs = root / "build" / "bench", root / "docs" if publish else None
        self.folder.mkdir(parents=True, exist_ok=True)
        self.avx2 = avx2

    def grid(self, name: str, cells: list[Cell], peers: str) -> None:
        prefix = "" if name == "grid" else f"{name}-"
        sections = {
            f"{prefix}summary": summary(cells, peers, "avx2" if self.avx2 else mortar.isas()[0]),
            f"{prefix}operations": by_operation(cells),
            f"{prefix}losers": losers(cells),
        }
        self._write(name, [cell._asdict() for cell in cells], sections)
        if name == "grid":
            draw(cells, (self.docs or self.folder) / "speed.svg")

    def awkward(self, cases: list[Case]) -> None:
        self._write("awkward", [case._asdict() for case in cases], {"awkward": worst_cases(cases)})

    def scaling(self, name: str, results: dict[str, Figures]) -> None:
        self._write(name, results, {name: scaling_section(results)})

    def _write(self, name: str, everything: object, sections: dict[str, str]) -> None:
        """A section replaces what follows its marker in the page, if the page has one."""
        suffix = "-avx2" * self.avx2
        path = self.folder / f"{name}{suffix}.json"
        path.write_text(json.dumps(everything, indent=1))
        print("", *sections.values(), f"Every cell is in {path}", sep="\n\n")
        if self.docs is None:
            return
        page = (self.docs / "performance.md").read_text()
        for section, text in sections.items():
            before, marker, after = page.partition(f"<!-- {section} -->\n")
            if marker:
                page = f"{before}{marker}\n{text}\n\n{after[after.index('<!-- end -->') :]}"
        (self.docs / "performance.md").write_text(page)
