"""Real bindings, each of which initialises once for a process, on several machines in one run."""

import pytest

HIP = """
def hip_count():
    hip, count = ctypes.CDLL(os.environ["HIP_LIBRARY"]), ctypes.c_int()
    hip.hipGetDeviceCount(ctypes.byref(count))
    return count.value
"""


@pytest.fixture(autouse=True)
def _libraries(tool, monkeypatch):
    monkeypatch.setenv("HIP_LIBRARY", str(tool("rocm-6.3.3/lib/libamdhip64.so")))
    monkeypatch.setenv("ROCM_PATH", str(tool("rocm-smi-7.0.2")))
    monkeypatch.setenv("PYTHONPATH", str(tool("enumerators/pyrsmi").parent))


def test_three_bindings_on_three_machines_and_a_segfault(project):
    source = """
import pyamdgpuinfo
from pyrsmi import rocml

pytestmark = native()

@pytest.mark.kfd("rx6600-dual", "mi210-8", "mi300x")
def test_hip(kfd):
    if len(kfd.gpus) == 8:
        kfd.unplug(kfd.gpus[3])
    assert hip_count() == len(kfd.gpus) in (1, 2, 7)

@pytest.mark.kfd("rx6600-dual", "mi210-8", "mi300x")
def test_pyrsmi(kfd):
    count = len(kfd.cards)
    rocml.smi_initialize()
    assert rocml.smi_get_device_count() == count
    assert rocml.smi_get_device_memory_total(0) == kfd.cards[0].vram_bytes
    assert [rocml.smi_get_device_utilization(each) for each in range(count)] == [0] * count
    kfd.set_sensors(kfd.cards[-1], busy_percent=77)
    assert [rocml.smi_get_device_utilization(each) for each in range(count)] == [0] * (count - 1) + [77]

@pytest.mark.kfd("rx580")
def test_segfault():
    ctypes.string_at(0)

@pytest.mark.kfd("rx580", "wx9100-dual", "rx7900xtx-igpu")
def test_pyamdgpuinfo(kfd):
    count = len(kfd.cards)
    assert pyamdgpuinfo.detect_gpus() == count
    found = {gpu.pci_slot: gpu for gpu in map(pyamdgpuinfo.get_gpu, range(count))}
    for card in kfd.cards:  # amdgpu keeps some for page tables
        assert 0 <= card.vram_bytes - found[card.pci].memory_info["vram_size"] < 64 << 20
    kfd.set_sensors(kfd.cards[0], temperature=88)
    assert found[kfd.cards[0].pci].query_temperature() == 88
"""
    result = project(HIP + source, "-n", "2")
    result.assert_outcomes(passed=9, failed=1)
    result.stdout.fnmatch_lines(["*_ test_segfault _*", "*crashed with signal 11*"])


@pytest.mark.parametrize("loaded", ["at import", "by the plain test"])
def test_a_plain_test_that_uses_a_library_gets_advice_and_spoils_no_other(project, loaded):
    source = """
@pytest.fixture(scope="session")
def wide():
    note("up")
    yield
    note("down")

def test_unrelated(wide):
    pass

@native("rx6600-dual")
def test_before(wide):
    assert hip_count() == 2

@pytest.mark.kfd("mi210-8")
def test_plain():
    assert hip_count() == 1000

@native("rx6600-dual")
def test_after(wide):
    assert hip_count() == 2

@native("rx580")
def test_crash_after():
    os.abort()
"""
    result = project(HIP + 'ctypes.CDLL(os.environ["HIP_LIBRARY"])\n' * (loaded == "at import") + source)
    result.assert_outcomes(passed=3, failed=2)
    advice = "This process has loaded libamdhip64.so*unless the kfd marker has native=True."
    result.stdout.fnmatch_lines(["*_ test_plain _*", advice, "*crashed with signal 6*"])
    assert project.notes() == ["up", "up", "down", "down"]
