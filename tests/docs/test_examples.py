"""Every sample in the README and the manual runs."""

import re
import sys

import pytest

import gpus
from project import ROOT, WITH_LIBRARY, WITH_MORTAR, run
from samples import PAGES, fetch_smollm2, said_by, samples

WITH_TORCH = ("README.md", "patch.md", "torch.md")


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.slow] if page in WITH_TORCH else [])
        for page in PAGES
        if samples(page, "python") and page != "executorch.md"  # tests/executorch runs that one
    ],
)
def test_a_page_prints_what_it_says(page):
    code = "\n".join(samples(page, "python"))
    if "SmolLM2" in code:
        fetch_smollm2()
    if "mortar.onnxruntime" in code:
        pytest.importorskip("mortar.onnxruntime")
    assert run(sys.executable, "-c", code, **WITH_MORTAR).splitlines() == said_by(code)


# The programs that a page's C++ samples are put in. Each prints the RMSNorm of 1, 1, 7, 7.
FRAMES = {
    "api-c.md": """
int main() {
  const mortar::Context context;
  float rows[5][4] = {{1, 1, 7, 7}, {1, 1, 1, 1}};
  const auto row = [&](int i) { return mortar::Tensor(rows[i], mortar::DType::f32, {4}); };
  const mortar::Tensor x = row(0), w = row(1), dy = w, y = row(2), dx = row(3), dw = row(4);
  SAMPLES
  print(rows[2]);
  return std::abs(rows[4][3] - 1.4) > 1e-5;
}""",
    "cuda.md": """
int main() {
  const mortar::Context card({.device = "cuda"});
  float rows[2][4] = {{1, 1, 7, 7}, {1, 1, 1, 1}};
  const auto memory = mortar::allocate(card, sizeof(rows));
  const auto owner = mortar::create_stream(card);
  void* stream = owner.get();
  const mortar::Tensor x(memory.get(), mortar::DType::f32, {4}), y = x;
  const mortar::Tensor w(memory.get() + sizeof(rows[0]), mortar::DType::f32, {4});
  mortar::copy(card, {mortar::Direction::to_device, rows, x.data, 32}, {.stream = stream});
  SAMPLES
  mortar::copy(card, {mortar::Direction::to_host, y.data, rows, 16}, {.stream = stream});
  mortar::synchronize(card, {.stream = stream});
  print(rows[0]);
}""",
    "vulkan.md": """
#include "vulkan_host.h"
int main() {
  const int64_t tokens = 2, offset = 64;
  const host::Instance loader;
  const host::Device own(loader);
  const host::Buffer memory(own, offset + tokens * 4096 * sizeof(float));
  float* values = static_cast<float*>(memory.mapped) + offset / sizeof(float);
  for (int i = 0; i < tokens * 4096; ++i) values[i] = i % 4 < 2 ? 1 : 7;
  const auto [instance, card, device, pipeline_cache, buffer, bytes] = std::tuple(
      loader.handle, loader.physical_device, own.handle, own.pipeline_cache, memory.handle,
      memory.bytes);
  const VkCommandBuffer command_buffer = own.begin();
  SAMPLES
  own.finish();
  print(values + 4096);
}""",
}
PREAMBLE = """
#include <cmath>
#include <cstdio>
#include <mortar/mortar.hpp>
void print(const float* y) { std::printf("%.4f %.4f %.4f %.4f", y[0], y[1], y[2], y[3]); }
"""
NEEDS = {
    "cuda.md": pytest.mark.skipif(not gpus.KIND, reason="there is no CUDA driver or emulator"),
    "vulkan.md": gpus.needs_vulkan,
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [pytest.param(p, marks=NEEDS.get(p, [])) for p in PAGES if samples(p, "cpp")]
)
def test_a_pages_cpp_runs(page, tmp_path):
    source = tmp_path / "sample.cc"
    source.write_text(PREAMBLE + FRAMES[page].replace("SAMPLES", "\n".join(samples(page, "cpp"))))
    vulkan = [f"-I{ROOT / 'examples'}", "-lvulkan"] if page == "vulkan.md" else []
    run("c++", "-std=c++20", source, *WITH_LIBRARY, *vulkan, "-o", tmp_path / "sample")
    drivers = {"MORTAR_CUDA_DRIVER": gpus.DRIVER, "VK_ICD_FILENAMES": gpus.VULKAN_DRIVERS}
    assert run(tmp_path / "sample", **drivers) == "0.2000 0.2000 1.4000 1.4000"


def test_ci_runs_the_readmes_commands():
    (commands,) = samples("README.md", "sh")
    targets = re.findall(r"^make (\w+)", commands, re.MULTILINE)
    assert len(targets) == len(commands.splitlines())
    for target in targets:
        assert re.search(rf"^[^#\n]*make .*\b{target}$", (ROOT / ".ci/run").read_text(), re.M)


def test_no_sample_is_left_out():
    """A `text` block holds signatures or output."""
    tests = "".join(file.read_text() for file in ROOT.glob("tests/**/test_*.py"))
    for page, path in PAGES.items():
        languages = set(re.findall(r"```(\w*)\n.*?```", path.read_text(), re.DOTALL))
        assert languages <= {"python", "cpp", "sh", "text"}, page
        assert "sh" not in languages or page == "README.md" or f'shell("{page}")' in tests, page


@pytest.mark.slow
def test_a_published_model_agrees():
    fetch_smollm2()
    output = run(sys.executable, ROOT / "examples" / "smollm2.py", **WITH_MORTAR)
    assert output.endswith("Mortar agrees with the model.\n")


@pytest.mark.slow
def test_the_int8_model_gives_the_f32_models_tokens():
    fetch_smollm2()
    output = run(sys.executable, ROOT / "examples" / "smollm2_int8.py", **WITH_MORTAR)
    tokens, first, among_three = map(
        int,
        re.findall(r"\d+", output.rpartition("\nOf ")[2])[:2]
        + re.findall(r"and (\d+) are among", output),
    )
    assert tokens == 48
    assert first >= 40
    assert among_three >= 47
