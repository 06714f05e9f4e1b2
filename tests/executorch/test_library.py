"""Loading, threads, allocation and errors."""

import ctypes
import os
import shutil

import executorch.kernels.quantized  # noqa: F401 - the out variants, for export
import mortar.executorch
import mortar.torch as mt
import pytest
import torch
import torch.nn.functional as F
from executorch.extension.pybindings import portable_lib
from host import NATIVE, assert_same_bytes, program_of, run
from runtime import execute

import project

ours, theirs = torch.ops.mortar_executorch, torch.ops.quantized_decomposed

PER_TOKEN = "choose_qparams_per_token_asymmetric", "quantize_per_token", "dequantize_per_token"
OWN = "rms_norm", "layer_norm", "apply_rope", "activate", "choose_qparams"
CALLS = dict.fromkeys(["native_layer_norm", *PER_TOKEN, *OWN], 1)


@pytest.fixture(scope="module")
def every_operator():
    def chain(x):
        y = mt.apply_rope(mt.layer_norm(mt.rms_norm(F.layer_norm(x, [1024]))), x, x)
        params = theirs.choose_qparams_per_token_asymmetric(y, torch.int8)
        codes = theirs.quantize_per_token(y, *params, -128, 127, torch.int8)
        y = theirs.dequantize_per_token(codes, *params, -128, 127, torch.int8, torch.float32)
        y = F.silu(y) * x
        return y, *ours.choose_qparams(y, "asymmetric", -128, 127, None)

    x = torch.randn(300, 1024, generator=torch.Generator().manual_seed(0))
    return program_of(chain, x, export=mortar.executorch.export, rows=300), x


def test_no_kernel_allocates_and_each_uses_executorchs_threads(every_operator, tmp_path):
    (tmp_path / "all.pte").write_bytes(every_operator[0])
    allocations, shared_loops = map(
        int, project.run(NATIVE / "watch", tmp_path / "all.pte").split()
    )
    assert (allocations, shared_loops) == (0, len(CALLS))


def test_the_thread_count_changes_no_bit(every_operator):
    results, before = [], portable_lib._threadpool_get_thread_count()
    for threads in (1, 3, before):
        portable_lib._unsafe_reset_threadpool(threads)
        results.append(run(*every_operator, **CALLS))
    assert_same_bytes(results[0], results[1])


def test_no_rows(every_operator):
    program, x = every_operator
    assert [each.shape for each in run(program, x[:0], **CALLS)] == [(0, 1024), (0, 1), (0, 1)]


def test_loading_it_again_or_a_copy_of_it_is_harmless(every_operator, tmp_path):
    threads = len(os.listdir("/proc/self/task"))
    mortar.executorch.load()
    for path in (
        mortar.executorch.library_path(),
        shutil.copy(mortar.executorch.library_path(), tmp_path),
    ):
        ctypes.CDLL(str(path)).mortar_executorch_register()
    assert len(os.listdir("/proc/self/task")) <= threads
    run(*every_operator, **CALLS)


def rms_norm(x, weight=None, eps=1e-6, rounding="once", axis=-1):
    return ours.rms_norm(x, weight, None, eps, 0.0, rounding, axis, torch.float32)


@pytest.mark.parametrize(
    ("function", "code", "message"),
    [
        (lambda x: rms_norm(x, eps=-1.0), "0x12", "rms_norm: eps must be"),
        (lambda x: rms_norm(x, x[0, :3]), "0x12", "rms_norm: weight must"),
        (lambda x: rms_norm(x, x[0].double()), "0x13", "Mortar has no dtype Double"),
        (lambda x: rms_norm(x, rounding="twice"), "0x12", "no option 'twice'"),
        (lambda x: rms_norm(x, axis=2**32 - 1), "0x12", "must fit in int32"),
        (lambda x: rms_norm(x.sum()), "0x12", "x must have from 1 to 8 axes, got 0"),
        (lambda x: F.layer_norm(x, [8], eps=-1.0), "0x12", "layer_norm: eps must be"),
    ],
)
def test_a_refusal_is_an_error_with_mortars_message(function, code, message):
    x = torch.ones(2, 8)
    program = program_of(function, x)
    with pytest.raises(RuntimeError, match=f"{code}.*Mortar.*{message}"):
        execute(program, [[x]])


def test_the_operators_that_released_programs_name_keep_their_arguments():
    files = list(project.ROOT.glob("tests/frozen/*/executorch.schemas"))
    frozen = {line for file in files for line in file.read_text().splitlines()}
    assert len(frozen) >= 5
    assert frozen <= {str(getattr(ours, name).out._schema) for name in OWN}
