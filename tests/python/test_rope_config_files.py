"""A config.json as people save it, broken, or far too large."""

import json
import math
import re

import numpy as np
import pytest

import mortar
import oracle
from configs import PUBLISHED
from mortar import Rope

CONFIG = {"_name_or_path": 'C:\\modèles\\"NaN" 🦙 [[['} | PUBLISHED["qwen3-yarn"]
CLEAN = json.dumps(CONFIG, indent=2, ensure_ascii=False)
ENCODINGS = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
NULLS = dict.fromkeys(["rope_parameters", "text_config", "rotary_pct", "layer_types"])


@pytest.fixture
def read(tmp_path):
    def saved_and_read(text, encoding="utf-8"):
        (tmp_path / "config.json").write_bytes(text.encode(encoding))
        return Rope.from_config(tmp_path / "config.json")

    return saved_and_read


def assert_as_clean(rope):
    frequencies, _, gain = oracle.hf_spectrum(CONFIG)
    np.testing.assert_allclose([*rope.frequencies, rope.gain], [*frequencies, gain], rtol=1e-13)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_any_encoding(read, encoding, mark):
    assert_as_clean(read(mark + CLEAN.replace("\n", "\r\n"), encoding))
    with pytest.raises(mortar.Unsupported, match='got "é€🦙"'):
        read(mark + '{"model_type": "é€🦙"}', encoding)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("1000000", "1e6").replace("32768", "3.2768E+4"),
        re.sub(r"(: \d+)(,?\n)", r"\1.0\2", CLEAN),
        json.dumps(CONFIG, sort_keys=True, separators=(",", ":")),
        json.dumps(dict(reversed(CONFIG.items())), indent="\t"),
        json.dumps(CONFIG | NULLS | {"rope_scaling": CONFIG["rope_scaling"] | {"novel": None}}),
        json.dumps(CONFIG | {"time_step_limit": [-math.inf, math.inf, math.nan]}),
        CLEAN.replace('"head_dim": 128', '"head_dim": 128, "head_dim": 128.0, "a": 1, "a": 2'),
        json.dumps(CONFIG | {"id2label": {n: f"label {n}" for n in range(100_000)}}),
    ],
    ids=["exponents", "decimals", "sorted", "reversed", "nulls", "nan", "repeats", "labels"],
)
def test_any_spelling(read, text):
    assert_as_clean(read(text))
    assert read(text).explanation == read(CLEAN).explanation


def test_a_path_may_be_a_string_or_a_folder(read, tmp_path):
    with pytest.raises(mortar.InvalidArgument, match=r'config\.json": No such file'):
        Rope.from_config(tmp_path)
    read(CLEAN)
    assert_as_clean(Rope.from_config(str(tmp_path)))
    with pytest.raises(mortar.InvalidArgument, match="config must be a path"):
        Rope.from_config(f"{tmp_path}\0.old")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "",
        CLEAN[:-2],
        CLEAN + "\n}",
        CLEAN.replace("1024,", "1024"),
        CLEAN.replace('"head_dim":', '"head_dim"'),
        CLEAN.replace('"head_dim"', "'head_dim'"),
        CLEAN.replace("1024,", "1024, // wide").replace("\n", "\r\n"),
        '{"é🦙": [NaN, -Infinity], "rope_scaling": None}',
    ],
    ids=["empty", "cut", "extra", "comma", "colon", "quotes", "comment", "none"],
)
def test_broken_json_has_pythons_line_and_column(read, text, encoding):
    with pytest.raises(json.JSONDecodeError) as python:
        json.loads(text)
    place = f"line {python.value.lineno}, column {python.value.colno}: "
    with pytest.raises(mortar.InvalidArgument, match=f"config must be JSON, got .* at {place}"):
        read(text, encoding)


def nested(depth):
    return CLEAN[:-1] + ', "deep": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"


def test_the_limits_are_as_stated(read):
    assert_as_clean(read(nested(64)))
    assert_as_clean(read(CLEAN + " " * (2**24 - len(CLEAN.encode()))))
    for text, limit in [
        (nested(65), "nest at most 64 deep"),
        ("[" * 2**23, "nest at most 64 deep, got more at line 1, column 65"),
        (json.dumps({"wide": [0] * 2**20}), r"hold at most 2\^20 values"),
        (CLEAN + " " * 2**24, "be at most 16 MiB"),
    ]:
        with pytest.raises(mortar.InvalidArgument, match=f"config must {limit}"):
            read(text)


def test_a_huge_file_is_not_read_to_its_end(tmp_path):
    with open(tmp_path / "model.safetensors", "wb") as sparse:
        sparse.truncate(2**38)
    with pytest.raises(mortar.InvalidArgument, match="at most 16 MiB"):
        Rope.from_config(tmp_path / "model.safetensors")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[1, 2]", r"config must be a JSON object, got \[1, 2\]"),
        (CLEAN[:-1] + ', "rope_scaling": null}', "rope_scaling must be given once"),
    ],
    ids=["list", "twice"],
)
def test_valid_json_that_is_no_config(read, text, message):
    with pytest.raises(mortar.InvalidArgument, match=message):
        read(text)
