"""Times models on ONNX Runtime with and without Mortar's provider.

The two sessions take turns. A figure is the median over the rounds of the stock time over the time
with Mortar, with the quartiles in brackets. The nodes' times are from the runtime's profiler, in
sessions of their own: Mortar's nodes, against the stock nodes that the other session lacks.
"""

import argparse
import json
import re
import statistics
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import mortar.onnxruntime as provider
import numpy as np
import onnxruntime as ort

from harness.timing import Ratio, race, seconds, take_turns
from onnx_runtime import exports, nodes

FOLDER = Path(__file__).parents[2] / "build" / "onnx-models"
WARM_UP = 2

Feeds = dict[str, Any]
Run = Counter[tuple[str, str]]  # microseconds by operator and node


def sessions(model: Path | bytes, threads: int, profile: Path | None = None) -> list[Any]:
    made = []
    for name, make in (("stock", ort.InferenceSession), ("mortar", provider.session)):
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        # Otherwise one session's idle workers would spin through the other's turn.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if profile is not None:
            options.enable_profiling, options.profile_file_prefix = True, str(profile / name)
        made.append(make(model, options))
    return made


def model_times(pair: list[Any], feeds: Feeds, rounds: int) -> list[list[float]]:
    timers = {
        name: partial(seconds, partial(session.run, None, feeds), 1)
        for name, session in zip(("stock", "mortar"), pair, strict=True)
    }
    return [each[WARM_UP:] for each in take_turns(timers, WARM_UP + rounds).values()]


def profiled_runs(session: Any) -> list[Run]:
    runs: list[Run] = [Counter()]
    for event in json.loads(Path(session.end_profiling()).read_text()):
        if event["name"] == "model_run":
            runs.append(Counter())
        elif event["cat"] == "Node":
            name = re.sub(r"_token_\d+", "", event["name"])  # a counter of the optimiser's
            runs[-1][event["args"]["op_name"], name] += event["dur"]
    return runs[WARM_UP:-1]


def node_times(model: Path, threads: int, feeds: Feeds, rounds: int) -> list[list[float]]:
    """A node of the runtime's own that only Mortar's session has is charged to Mortar."""
    with tempfile.TemporaryDirectory() as folder:
        pair = sessions(model, threads, Path(folder))
        model_times(pair, feeds, rounds)
        stock, ours = map(profiled_runs, pair)
    shared = stock[0].keys() & ours[0].keys()
    return [
        [sum(spent for node, spent in run.items() if node not in shared) / 1e6 for run in runs]
        for runs in (stock, ours)
    ]


def compare(stock: list[float], ours: list[float]) -> tuple[float, str]:
    speed_up = Ratio.of(stock, ours)
    times = "".join(f"{statistics.median(each) * 1e3:9.3f}" for each in (stock, ours))
    return speed_up.middle, f"{times} {speed_up}"


def time_single_nodes(threads: int, rounds: int) -> None:
    for name, model, feeds in nodes.models():
        stock, ours = (partial(session.run, None, feeds) for session in sessions(model, threads))
        np.testing.assert_allclose(ours()[0], stock()[0], atol=1e-4)
        _, figures = compare(*race({"stock": stock, "mortar": ours}, rounds).values())
        print(f"{name:42} {threads:7} {figures}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--single-nodes", action="store_true", help="and no whole model")
    options = parser.parse_args()
    print(f"ONNX Runtime {ort.__version__}. Times are in ms: stock, then with Mortar")
    for threads in options.threads:
        time_single_nodes(threads, options.rounds)
    if options.single_nodes:
        return
    cases = [
        ("MiniLM", exports.minilm(), [(1, 16), (8, 128)]),
        ("SmolLM2, opset 18", exports.llama(FOLDER, 18), [(1, 1), (1, 128)]),
        ("SmolLM2, opset 23", exports.llama(FOLDER, 23), [(1, 1), (1, 128)]),
    ]
    print(f"{'':18} {'tokens':>9} threads {'the nodes taken':>36} {'the whole model':>36}")
    gains = []
    for name, model, shapes in cases:
        for threads in options.threads:
            pair = sessions(model, threads)
            for batch, tokens in shapes:
                feeds = exports.feeds([i.name for i in pair[0].get_inputs()], batch, tokens)
                want, got = (session.run(None, feeds)[0] for session in pair)
                np.testing.assert_allclose(got, want, atol=1e-4 * np.abs(want).max())
                gain, taken = compare(*node_times(model, threads, feeds, options.rounds))
                _, whole = compare(*model_times(pair, feeds, 3 * options.rounds))
                gains.append(gain)
                print(f"{name:18} {batch:3} x {tokens:3} {threads:7} {taken} {whole}", flush=True)
    print(f"Geometric mean in the nodes taken: {statistics.geometric_mean(gains):.2f}x")


if __name__ == "__main__":
    main()
