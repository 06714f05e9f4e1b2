"""The code samples of the README and the manual."""

import os
import re

import pytest

from project import ROOT

PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def samples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text(), re.DOTALL)


def shell(page):
    """A command that runs a page's shell samples as they are, and stops at the first failure."""
    return "bash", "-euc", "\n".join(samples(page, "sh"))


def said_by(code):
    """What the comments after its print calls say that they print."""
    return re.findall(r"^ *print\(.*\)  # (.*)$", code, re.MULTILINE)


def first_on_path(*folders):
    return os.pathsep.join([*map(str, folders), os.environ["PATH"]])


def fetch_smollm2():
    pytest.importorskip("transformers")
    hub = pytest.importorskip("huggingface_hub")
    try:
        hub.hf_hub_download("HuggingFaceTB/SmolLM2-135M", "model.safetensors")
    except OSError as error:
        pytest.skip(f"the model can't be downloaded: {type(error).__name__}")
