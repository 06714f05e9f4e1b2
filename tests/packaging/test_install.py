"""Mortar as a user gets it, outside the checkout."""

import os
import re
import shutil
import sys
import sysconfig
import tempfile
from contextlib import contextmanager

import pytest

import mortar
from gpus import EMULATOR
from project import ONNXRUNTIME, ROOT, program, run
from samples import fetch_smollm2, first_on_path, said_by, samples, shell

pytestmark = pytest.mark.slow

TORCH_EXAMPLE, NUMPY_EXAMPLE = samples("README.md", "python")
C_OUTPUT = "0.2 0.2 1.4 1.4\n"
CPP_OUTPUT = "-97 17 84 127 times 0.01104\n"  # from the formulas in float64


@contextmanager
def cached_builds(options=""):
    """pip then builds in a new folder, with the dev build's compiler and paths, for ccache."""
    with tempfile.TemporaryDirectory(dir=ROOT / "build") as folder:
        yield {
            "PIP_CONFIG_SETTINGS": f"build-dir={os.path.relpath(folder, ROOT)}",
            "CXX": os.environ.get("CXX", "c++"),
            "CMAKE_ARGS": options,
            "NVCC_APPEND_FLAGS": "-Ofc=max",  # these images are never run
        }


def new_environment(folder):
    run(sys.executable, "-m", "venv", folder / "venv")
    return folder / "venv" / "bin"


def assert_installs(wheel, folder):
    scripts = new_environment(folder)
    run(scripts / "pip", "install", wheel)
    assert "torch" not in run(scripts / "pip", "list")
    printed = run(scripts / "python", "-c", NUMPY_EXAMPLE, cwd=folder)
    assert printed.splitlines() == said_by(NUMPY_EXAMPLE)
    assert run(scripts / "mortar", "check", "--only", "N4").endswith(" 0 failed, 0 skipped\n")
    (package,) = folder.glob("venv/lib/*/site-packages/mortar")
    assert {"py.typed", "_core.pyi"} <= {path.name for path in package.iterdir()}
    needed = re.findall(r"^\s+(lib[\w+]+)\.so", run("ldd", *package.rglob("*.so")), re.MULTILINE)
    assert set(needed) <= {"libmortar", "libstdc++", "libgcc_s", "libm", "libc"}


def with_this_environments_hosts(folder, *command, cwd=None, **environment):
    """Runs in a folder's own environment. Another PyTorch would be gigabytes to fetch."""
    path, hosts = first_on_path(folder / "venv" / "bin"), sysconfig.get_path("platlib")
    return run(*command, cwd=cwd or folder, PATH=path, PYTHONPATH=hosts, **environment)


def assert_the_torch_plug_in_installs(folder):
    python = folder / "venv" / "bin" / "python"
    assert (
        run(python, "-c", "import mortar; print(hasattr(mortar, 'torch'))", cwd=folder) == "False\n"
    )
    with_this_environments_hosts(
        folder, "pip", "install", "--no-build-isolation", "./integrations/torch"
    )
    code = "import mortar, torch; print(mortar.torch.l2_norm(torch.tensor([3.0, 4.0])))"
    assert with_this_environments_hosts(folder, python, "-c", code) == "tensor([0.6000, 0.8000])\n"


def assert_the_onnxruntime_provider_installs(folder):
    scripts = first_on_path(folder / "venv" / "bin")
    run(*shell("onnxruntime.md"), cwd=folder, PATH=scripts)
    (code,) = samples("onnxruntime.md", "python")
    assert with_this_environments_hosts(folder, "python", "-c", code).splitlines() == said_by(code)


@pytest.mark.release
@pytest.mark.parametrize("card", ["", "89"])
def test_the_source_distribution_its_wheel_and_the_plug_ins(card, tmp_path):
    code = f"from scikit_build_core.build import build_sdist; print(build_sdist('{tmp_path}'))"
    sdist = tmp_path / run(sys.executable, "-c", code, cwd=ROOT).split()[-1]
    assert sdist.stat().st_size < 2e6
    run("tar", "-xf", sdist, "--strip-components=1", cwd=tmp_path)  # for the plug-ins
    with cached_builds(f"-DMORTAR_CUDA_ARCHITECTURES={card}") as cached:
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, sdist, **cached)
    (wheel,) = tmp_path.glob("mortar_kernels-*.whl")
    assert_installs(wheel, tmp_path)
    assert_the_torch_plug_in_installs(tmp_path)
    if shutil.which("micromamba"):
        assert_the_onnxruntime_provider_installs(tmp_path)
    assert not list(tmp_path.glob("venv/**/libcuda*"))
    if card and EMULATOR.exists():
        for other, answer in (("90", "emulated\n"), ("80", "MORTAR_CUDA_ARCHITECTURES\n")):
            poses = {"MORTAR_CUDA_DRIVER": str(EMULATOR), "MORTAR_EMULATOR_CARD": other}
            assert answer in run(tmp_path / "venv" / "bin" / "mortar", "info", **poses)


@pytest.mark.release
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a git checkout")
@pytest.mark.parametrize("origin", ["checkout", "URL"])
def test_one_command_installs_both_without_a_cuda_toolkit(origin, tmp_path):
    bash, flags, commands = shell("torch.md")
    from_checkout, from_url = commands.splitlines()
    new_environment(tmp_path)
    if origin == "checkout":
        run("git", "clone", ROOT, tmp_path / "checkout")
    with cached_builds("-DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON") as cached:
        command = from_checkout if origin == "checkout" else from_url
        cwd = tmp_path / "checkout" if origin == "checkout" else None
        with_this_environments_hosts(
            tmp_path, bash, flags, command, cwd=cwd, URL=f"file://{ROOT}", **cached
        )
    devices = with_this_environments_hosts(tmp_path, "mortar", "info")
    assert "no CUDA device: Mortar was built without" in devices
    fetch_smollm2()
    code = TORCH_EXAMPLE + NUMPY_EXAMPLE + "print(mortar.torch.__file__)"
    *printed, file = with_this_environments_hosts(tmp_path, "python", "-c", code).splitlines()
    assert printed == said_by(code)
    assert file.startswith(str(tmp_path / "venv"))


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installed tree, which has been moved since."""
    folder = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", ROOT / "build" / "dev", "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def test_the_manuals_commands_install_it(tmp_path):
    cache = run("ccache", "--get-config=cache_dir").strip() if shutil.which("ccache") else None
    run(*shell("api-c.md"), cwd=ROOT, HOME=tmp_path, CCACHE_DIR=cache)
    assert mortar.__version__ in run(tmp_path / ".local" / "bin" / "mortar", "info")


def test_a_cmake_project_links_from_c_and_cpp(prefix, tmp_path):
    run("cmake", "-S", ROOT / "examples", "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path)
    assert run(tmp_path / "hello_c") == C_OUTPUT
    assert run(tmp_path / "hello_cpp") == CPP_OUTPUT
    # Its four sequences have 10, 20, 30 and 40 tokens, in blocks of 16.
    assert run(tmp_path / "decode") == "100 tokens are cached, in 8 blocks\n"
    assert "cpu" in run(prefix / "bin" / "mortar", "info")


@pytest.mark.release
@pytest.mark.skipif(not ONNXRUNTIME.exists(), reason="ONNX Runtime's headers are not there")
def test_the_onnxruntime_provider_builds_on_the_installed_tree(prefix, tmp_path):
    source, paths = ROOT / "integrations" / "onnxruntime", f"{prefix};{ONNXRUNTIME}"
    run("cmake", "-S", source, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={paths}")
    run("cmake", "--build", tmp_path)
    run("cmake", "--install", tmp_path, "--prefix", tmp_path / "installed")
    (library,) = tmp_path.glob("installed/**/*.so")
    code = f"import onnxruntime as o; o.register_execution_provider_library('any', '{library}')"
    printed = run(sys.executable, "-c", f"{code}; print([d.ep_name for d in o.get_ep_devices()])")
    assert "MortarExecutionProvider" in printed


def test_pkg_config_serves_strict_c99(prefix, tmp_path):
    (folder,) = prefix.glob("lib*/**/pkgconfig")
    flags = run(program("pkg-config"), "--cflags", "--libs", "mortar", PKG_CONFIG_PATH=str(folder))
    strict = ("-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror")
    run("cc", *strict, ROOT / "examples" / "hello.c", *flags.split(), "-o", tmp_path / "hello")
    assert run(tmp_path / "hello", LD_LIBRARY_PATH=str(folder.parent)) == C_OUTPUT


def test_only_the_c_abi_is_exported(prefix):
    (library,) = prefix.glob("lib*/**/libmortar.so")
    exported = set(run("nm", "-D", "--defined-only", "-j", library).split())
    header = "".join(path.read_text() for path in prefix.glob("include/mortar/*.h"))
    declared = re.findall(r"^MORTAR_API [^(]*?(\w+)\(", header, re.MULTILINE)
    functions = [name.split("@@MORTAR_") for name in exported if not name.startswith("MORTAR_")]
    assert {name for name, _version in functions} == set(declared)


def test_a_static_library_would_hide_none_of_the_vulkan_loaders_names():
    objects = list((ROOT / "build" / "dev" / "src" / "backends" / "vulkan").glob("**/*.o"))
    if len(objects) == 0:
        pytest.skip("the build has no Vulkan back end")
    defined = run("nm", "-j", "--defined-only", "--extern-only", *objects).split()
    assert "mortar_vkCreateInstance" in defined
    assert [name for name in defined if name.startswith(("vk", "volk"))] == []
