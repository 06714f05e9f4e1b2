import re
import sys

import pytest

from project import ROOT, WITH_MORTAR, run

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SAMPLES = {
    page.name: re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL) for page in PAGES
}


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(name, marks=[pytest.mark.slow] if name == "torch.md" else [])
        for name, samples in SAMPLES.items()
        if samples
    ],
)
def test_a_page_prints_what_it_says(page):
    code = "\n".join(SAMPLES[page])
    said = re.findall(r"^ *print\(.*\)  # (.*)$", code, re.MULTILINE)
    assert run(sys.executable, "-c", code, **WITH_MORTAR).splitlines() == said


@pytest.mark.slow
def test_a_published_model_agrees():
    pytest.importorskip("transformers")
    hub = pytest.importorskip("huggingface_hub")
    try:
        hub.hf_hub_download("HuggingFaceTB/SmolLM2-135M", "model.safetensors")
    except OSError as error:
        pytest.skip(f"the model can't be downloaded: {type(error).__name__}")
    output = run(sys.executable, ROOT / "examples" / "smollm2.py", **WITH_MORTAR)
    assert output.endswith("Mortar agrees with the model.\n")
