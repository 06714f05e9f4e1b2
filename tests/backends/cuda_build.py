"""The dev build's CUDA kernels."""

import re
from functools import cache

import pytest
from machine_code import disassemble

from project import ROOT

BUILD = ROOT / "build" / "dev"
OBJECTS = BUILD / "src" / "backends" / "cuda"
IMAGES = sorted(OBJECTS.glob("*.fatbin"))

needs_kernels = pytest.mark.skipif(not IMAGES, reason="the build has no CUDA kernels")


def architectures():
    listed = re.search(r"int all\[\] = \{(.*)\}", (OBJECTS / "images.cc").read_text())[1]
    return [int(number) for number in listed.split(",")]


@cache
def machine_code():
    return disassemble(*IMAGES)


def sm_90():
    return machine_code().get("sm_90") or pytest.skip("the build has no code for sm_90")
