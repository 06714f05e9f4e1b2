"""The GPUs of this run. A process has one CUDA driver: a GPU's, or else the emulator."""

import ctypes
import os
from unittest import mock

import pytest

import mortar
from mortar._devices import context
from project import ROOT

EMULATOR = ROOT / "build" / "dev" / "tests" / "cuda" / "emulator" / "libcuda.so.1"


def _find_driver():
    if chosen := os.environ.get("MORTAR_CUDA_DRIVER"):
        return chosen
    try:
        if ctypes.CDLL("libcuda.so.1").cuInit(0) == 0:
            return "libcuda.so.1"
    except OSError:
        pass
    return str(EMULATOR) if EMULATOR.exists() else None


def _load(driver):
    """The variable is set only meanwhile, so programs that tests start see the machine as it is."""
    with mock.patch.dict(os.environ, MORTAR_CUDA_DRIVER=driver):
        if driver == "libcuda.so.1" and "cuda" not in mortar.devices():
            return None  # built without the toolkit. Any other failure must not pass as a skip
        with mortar.device("cuda"):
            return "emulated" if context().isa == "emulated" else "real"


DRIVER = _find_driver()
KIND = DRIVER and _load(DRIVER)
VULKAN_DRIVERS = os.environ.get("VK_ICD_FILENAMES")  # None for all that are installed

needs_vulkan = pytest.mark.skipif("vulkan" not in mortar.devices(), reason="no Vulkan device")
needs_cuda = pytest.mark.skipif(not KIND, reason="there is no CUDA device, real or emulated")
needs_gpu = pytest.mark.skipif(KIND != "real", reason="there is no CUDA GPU")
needs_emulator = pytest.mark.skipif(KIND != "emulated", reason="the CUDA emulator is not in use")
