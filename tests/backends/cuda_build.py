"""The dev build's CUDA kernels."""

import re

import pytest

from project import ROOT

BUILD = ROOT / "build" / "dev"
OBJECTS = BUILD / "src" / "backends" / "cuda"
IMAGES = sorted(OBJECTS.glob("*.fatbin"))

needs_kernels = pytest.mark.skipif(not IMAGES, reason="the build has no CUDA kernels")


def architectures():
    listed = re.search(r"int all\[\] = \{(.*)\}", (OBJECTS / "images.cc").read_text())[1]
    return [int(number) for number in listed.split(",")]
