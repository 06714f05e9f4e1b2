"""Times Mortar's CPU operations against their peers and a copy. `make bench` runs it.

Every cell goes to build/bench/. With --publish, a whole run rewrites docs/performance.md.
"""

import argparse
import itertools
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from harness.ggml import Ggml
from harness.timing import keep_freed_memory

from .on_onednn import OneDnn

ROOT = Path(__file__).parents[2]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m cpu", description=__doc__)
    add = parser.add_argument
    add(
        "--only",
        choices=["grid", "activations", "formats", "awkward", "threads", "stress"],
        help="by default all but stress",
    )
    add("--avx2", action="store_true", help="hold Mortar and the peers that allow it to AVX2")
    add("--operation", action="append", help="by default all; may be repeated, as the next three")
    add("--dtype", action="append")
    add("--tokens", action="append", type=int)
    add("--threads", action="append", type=int, help="by default one, and all")
    add("--rounds", type=int, default=5)
    add("--ggml", type=Path, help="a libggml-cpu.so; by default one is built for this CPU")
    add("--publish", action="store_true")
    options = parser.parse_args()
    if options.publish and (options.operation or options.dtype or options.tokens):
        parser.error("--publish needs the whole grid")
    return options


def set_up_fairly(avx2: bool) -> None:
    """Before any library loads."""
    os.environ |= {
        "TORCHINDUCTOR_VEC_ISA_OK": "1",  # its own probe can fail, and leave it with scalar code
        "THP_MEM_ALLOC_ENABLE": "1",  # large tensors get huge pages, as NumPy's do
        "GOMP_SPINCOUNT": "20000",  # workers stay up between calls, but not through another's turn
    }
    if avx2:
        os.environ |= {"MORTAR_ISA": "avx2", "ATEN_CPU_CAPABILITY": "avx2"}
        os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
        # Inductor would reuse the code that it made for wider vectors, which then gives NaN.
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(ROOT / "build" / "bench" / "inductor-avx2")
    keep_freed_memory()


def build_ggml(avx2: bool) -> Path:
    job = [sys.executable, str(ROOT / "scripts" / "check-ggml"), "peer-avx2" if avx2 else "peer"]
    return Path(subprocess.check_output(job, text=True).splitlines()[-1])


def main() -> None:
    options = parse_arguments()
    set_up_fairly(options.avx2)
    has_grid = options.only in (None, "grid", "activations")
    onednn = OneDnn(ROOT / "build" / "onednn") if has_grid else None
    import torch

    from . import awkward, formats, grid, on_ggml, report, scaling
    from .work import DTYPES, GRIDS, Work

    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    cores = len(os.sched_getaffinity(0))
    grids = GRIDS | {"formats": formats.GRID}
    operations = [name for each in grids.values() for name in each.operations]
    if unknown := {*(options.operation or ()), *(options.dtype or ())} - {*operations, *DTYPES}:
        sys.exit(f"The operations are {operations} in {list(DTYPES)}, got {unknown.pop()}")
    output = report.Output(ROOT, options.publish, options.avx2)

    def kinds_of(name: str) -> list[tuple[str, str]]:
        chosen = [each for each in grids[name].operations if each in (options.operation or [each])]
        return list(itertools.product(chosen, options.dtype or grids[name].dtypes))

    def run_grid(name: str, measure: Callable[..., grid.Cell], peers: str) -> None:
        shapes = [each for each in grids[name].shapes if each[0] in (options.tokens or each[:1])]
        threads = options.threads or sorted({1, cores})
        cells = []
        for kind, *rest in itertools.product(kinds_of(name), shapes, threads):
            cells.append(measure(*kind, *rest, options.rounds))
            print(cells[-1], flush=True)
        if cells:
            output.grid(name, cells, peers)

    if onednn is not None:
        ggml = Ggml(options.ggml or build_ggml(options.avx2))

        def against_all(
            name: str, dtype: str, shape: tuple[int, int], threads: int, rounds: int
        ) -> grid.Cell:
            return grid.measure(Work(name, dtype, *shape), threads, ggml, onednn, rounds)

        print(grid.HEADING)
        for name in [options.only] if options.only else GRIDS:
            run_grid(name, against_all, f"oneDNN {onednn.version()}, ggml {on_ggml.describe(ggml)}")
    if options.only in (None, "formats"):
        run_grid("formats", formats.measure, "")
    if not (kinds := kinds_of("grid")):
        return
    if options.only in (None, "awkward"):
        cases = []
        for kind in kinds:
            for case in awkward.measure(*kind, options.rounds):
                cases.append(case)
                print(case, flush=True)
        output.awkward(cases)
    for name, measure in {"threads": scaling.on_threads, "stress": scaling.under_stress}.items():
        if (options.only or "threads") != name:
            continue
        results = {}
        for operation, dtype in kinds:
            figures = measure(operation, dtype, cores, options.rounds)
            results[f"`{operation}` {dtype}"] = figures
            print(f"{operation:18} {dtype:4}", *(f"{f:.2f}" for f in figures.values()), flush=True)
        output.scaling(name, results)


if __name__ == "__main__":
    main()
