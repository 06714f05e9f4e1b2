"""What was built from the sources of release 1.0, on this library."""

import shutil
import subprocess
import sys

import pytest

import mortar
from project import LIBRARIES, ONNXRUNTIME, ROOT, WITH_LIBRARY, run
from samples import said_by, samples

COMMIT = "a2d482e"

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("1.0")
    command = ["git", "archive", "-o", folder / "source.tar", COMMIT]
    if subprocess.run(command, cwd=ROOT, capture_output=True).returncode != 0:
        pytest.skip("the checkout has no history back to release 1.0")
    run("tar", "-xf", "source.tar", cwd=folder)
    return folder


@pytest.mark.parametrize(
    ("name", "compiler"), [("program.c", ["cc", "-std=c99"]), ("program.cc", ["c++", "-std=c++20"])]
)
def test_a_program_with_its_headers_runs(source, name, compiler, tmp_path):
    program = source / "tests" / "frozen" / "1.0.0" / name
    run(*compiler, program, f"-I{source}/include", *WITH_LIBRARY, "-lm", "-o", tmp_path / "program")
    assert run(tmp_path / "program") == "0 failures\n"


def with_plug_in(source, host, folder, **environment):
    """This base package, and that release's wheel of one plug-in."""
    options = "--no-deps", "--no-build-isolation", "--target", folder
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        *options,
        source / "integrations" / host,
        **environment,
    )
    base = ROOT / "build" / "dev" / "python" / "mortar"
    for file in [*base.glob("*.py"), *base.glob("*.so"), LIBRARIES / "libmortar.so"]:
        (folder / "mortar" / file.name).symlink_to(file)
    return {"PYTHONPATH": folder}


@pytest.mark.release
def test_its_torch_plug_in_is_refused(source, tmp_path):
    code = "try:\n import mortar.torch\nexcept ImportError as error:\n print(error)"
    printed = run(sys.executable, "-c", code, **with_plug_in(source, "torch", tmp_path))
    assert printed.startswith(
        f"mortar.torch is from Mortar 1.0, and can't run on {mortar.__version__}"
    )
    assert printed.endswith("pip install ./integrations/torch\n")


@pytest.mark.release
@pytest.mark.skipif(not ONNXRUNTIME.exists(), reason="ONNX Runtime's headers are not there")
def test_its_onnxruntime_provider_works(source, tmp_path):
    paths = with_plug_in(source, "onnxruntime", tmp_path, MORTAR_ONNXRUNTIME_DIR=ONNXRUNTIME)
    (code,) = samples("onnxruntime.md", "python")
    assert run(sys.executable, "-c", code, **paths).splitlines() == said_by(code)


@pytest.mark.release
def test_its_ggml_back_end_works(source, tmp_path):
    llama_cpp = ROOT / "build" / "llama.cpp"
    check = shutil.which("test-backend-ops", path=llama_cpp / "check" / "bin")
    if check is None:
        pytest.skip("`make check-ggml` has not built llama.cpp")
    paths = f"-DLLAMA_CPP_DIR={llama_cpp}/source", f"-DMORTAR_LIBRARY={LIBRARIES}/libmortar.so"
    run("cmake", "-GNinja", "-S", source / "integrations" / "ggml", "-B", tmp_path, *paths)
    run("cmake", "--build", tmp_path)
    plug_in = tmp_path / "libggml-mortar.so"
    printed = run(check, "-b", "Mortar", "-o", "L2_NORM", GGML_BACKEND_PATH=plug_in)
    assert "31/31 tests passed" in printed
