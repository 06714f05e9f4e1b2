"""The yardstick: a plain copy of as many bytes as an operation moves."""

import ctypes
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch

from harness.timing import Call


def copies(
    bytes_moved: int, threads: int, helpers: ThreadPoolExecutor
) -> Iterator[tuple[str, Call]]:
    """Two ways to read half of the bytes and write the other half."""
    source = torch.ones(bytes_moved // 8)
    target = torch.zeros_like(source)
    yield "copy_", partial(target.copy_, source)

    own, *others = (
        partial(ctypes.memmove, to.data_ptr(), piece.data_ptr(), piece.nbytes)
        for to, piece in zip(target.chunk(threads), source.chunk(threads), strict=True)
    )

    def memcpy() -> None:
        pending = [helpers.submit(other) for other in others]
        own()
        for each in pending:
            each.result()

    yield "memcpy", memcpy
