import multiprocessing
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpus
import mortar
from gpus import needs_vulkan
from measures import assert_same_bits, normal
from mortar._devices import context
from project import WITH_MORTAR, run


@pytest.fixture
def three_threads():
    before = mortar.get_num_threads()
    mortar.set_num_threads(3)
    yield
    mortar.set_num_threads(before)


def test_a_device_is_chosen_for_one_block_and_one_thread():
    assert mortar.devices()[:3] == ["cpu", "reference", *["cuda"] * bool(gpus.KIND)]
    with mortar.device("reference"), ThreadPoolExecutor(1) as pool:
        with mortar.device("cpu", isa="portable"):
            assert context().isa == "portable"
        assert context().device == "reference"
        assert pool.submit(context).result().device == "cpu"
    assert (context().device, context().isa) == ("cpu", mortar.isas()[0])


def test_nothing_falls_back():
    with pytest.raises(mortar.Unsupported, match=r'cpu, reference.*"tpu"'), mortar.device("tpu"):
        pass
    with pytest.raises(mortar.Unsupported, match="portable"), mortar.device("cpu", isa="mmx"):
        pass
    assert context().device == "cpu"


@pytest.mark.usefixtures("three_threads")
@pytest.mark.parametrize("n", [0, -1, 10**6])
def test_a_bad_thread_count_changes_nothing(n):
    with pytest.raises(mortar.InvalidArgument, match=str(n)):
        mortar.set_num_threads(n)
    assert mortar.get_num_threads() == 3


@pytest.mark.usefixtures("three_threads")
def test_many_threads_call_at_once(rng):
    batches = [normal(rng, (100, 4096)) for _ in range(6)]
    want = [mortar.layer_norm(x) for x in batches]
    with ThreadPoolExecutor(6) as pool:
        for got, expected in zip(pool.map(mortar.layer_norm, batches * 10), want * 10, strict=True):
            assert_same_bits(got, expected)


def test_a_long_call_releases_the_gil():
    x, woken, seen = np.ones((2048, 4096), np.float32), threading.Event(), []
    other = threading.Thread(target=lambda: woken.wait() and seen.append("other"))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # only a release lets the other thread run
    try:
        other.start()
        with mortar.device("reference"):
            woken.set()
            mortar.rms_norm(x, out=x)
            seen.append("caller")
        other.join()
    finally:
        sys.setswitchinterval(interval)
    assert seen == ["other", "caller"]


@pytest.mark.usefixtures("three_threads")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_works(rng):
    x = normal(rng, (200, 4096))
    want = mortar.rms_norm(x)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_same_bits(pool.apply_async(mortar.rms_norm, (x,)).get(60), want)
        assert pool.apply(mortar.get_num_threads) == 3


FORKS_AFTER_VULKAN = """
import os, signal
import numpy as np
import mortar

with mortar.device("vulkan"):
    mortar.add(np.ones(4, "f"), np.ones(4, "f"))
    if os.fork() == 0:
        signal.alarm(60)
        try:
            mortar.add(np.ones(4, "f"), np.ones(4, "f"))
        except mortar.Unsupported as refusal:
            print(refusal, flush=True)
        os._exit(0)
os.wait()
"""


@needs_vulkan
@pytest.mark.slow
def test_a_forked_child_is_refused_vulkan():
    drivers = {"VK_ICD_FILENAMES": os.environ.get("VK_ICD_FILENAMES")}
    assert "after fork" in run(sys.executable, "-c", FORKS_AFTER_VULKAN, **WITH_MORTAR, **drivers)


LEAVES_WORK_RUNNING = """
import atexit, threading, time
import numpy as np
import mortar

def work(x):
    while True:
        mortar.rms_norm(x, out=x)

class Slow:
    def __del__(self, sleep=time.sleep):
        sleep(0.1)  # a worker asks for the lock while the interpreter ends

mortar.set_num_threads(3)
for rows in (16, 500):
    threading.Thread(target=work, args=[np.ones((rows, 4096), np.float32)], daemon=True).start()
atexit.register(lambda: print(mortar.rms_norm(np.ones((500, 4096), np.float32), eps=0).sum()))
time.slow = Slow()
time.sleep(0.05)
"""


def test_the_interpreter_exits_while_threads_are_in_calls():
    assert float(run(sys.executable, "-c", LEAVES_WORK_RUNNING, **WITH_MORTAR)) == 500 * 4096
