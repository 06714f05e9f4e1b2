"""The Python package against the bindings' table of fields and the enums' words."""

import ast
import re
from typing import get_args

import numpy as np
import pytest

import mortar
from mortar import _activations, _core, _formats, _rope, _stats
from project import ROOT

# These tell an operation from the other functions of _core.
FIRST_FIELDS = {"x", "logits", "rope", "parts", "quantized", "product", "k"}


def fields_of(operation):
    signature = getattr(_core, operation).__nb_signature__[0][0]
    return re.findall(r"(\w+): ", signature)


def calls():
    for file in sorted((ROOT / "python" / "mortar").glob("*.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            callee = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
            name = "rms_norm" if callee == "norm" else callee.removeprefix("_core.")
            if name != callee and FIRST_FIELDS.intersection(fields_of(name)[:1]):
                yield pytest.param(name, [ast.unparse(given) for given in node.args], id=name)


@pytest.mark.parametrize(("operation", "given"), list(calls()))
def test_a_call_passes_the_fields_in_the_tables_order(operation, given):
    fields = fields_of(operation)
    pairs = zip(given, fields, strict=True)
    assert [name for name, field in pairs if name in fields and name != field] == []


def test_every_operation_is_called():
    assert len(list(calls())) == 18


X = np.ones((1, 1, 1, 8), np.float32)


@pytest.mark.parametrize(
    ("alias", "call"),
    [
        (_rope.Pairing, lambda word: mortar.apply_rope(X, X, X, pairing=word)),
        (_rope.Table, lambda word: mortar.apply_rope(X, X, X, table=word)),
        (_rope.Angles, lambda word: mortar.Rope(8, angles=word)),
        (_rope.Layout, lambda word: mortar.Rope(8)(X, [0], layout=word)),
        (_activations.Activation, lambda word: mortar.activate(X, kind=word)),
        (_stats.StatsKind, lambda word: mortar.partial_stats(X, word)),
        (
            _formats.Scheme,
            lambda word: _core.quantize(X, ("int8", word, *[None] * 8), *[None] * 4),
        ),
        (_formats.ScaleLayout, lambda word: mortar.quantize(X, mortar.Quant(scale_layout=word))),
    ],
)
def test_an_annotation_has_the_enums_words(alias, call):
    with pytest.raises(ValueError, match="must be one of") as refusal:
        call("?")
    assert tuple(re.findall(r"'(\w+)'", str(refusal.value))) == get_args(alias)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eps": None}, "rms_norm: eps must be a number, got None"),
        ({"weight_offset": "1"}, "rms_norm: weight_offset must be a number, got '1'"),
        ({"axis": 1.5}, "rms_norm: axis must be an integer, got 1.5"),
    ],
)
def test_an_option_of_the_wrong_type_is_named(options, message):
    with pytest.raises(TypeError, match=re.escape(message)):
        mortar.rms_norm(X, **options)
