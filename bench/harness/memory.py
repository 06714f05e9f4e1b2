"""The peak memory of work in PyTorch. The plug-in's tests use it too."""

import itertools
from collections.abc import Callable
from typing import Any

import torch


def peak_bytes(work: Callable[[], object]) -> int:
    """Of PyTorch's allocator, above what it held before."""
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        work()
    results: Any = profile.kineto_results
    events = sorted(results.events(), key=lambda event: event.start_ns())
    changes: list[int] = [event.nbytes() for event in events if event.name() == "[memory]"]
    return max(itertools.accumulate(changes))
