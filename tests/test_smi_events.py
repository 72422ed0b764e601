"""KFD's SMI events, by the rules of kfd_smi_events.c."""

import errno
import fcntl
import os
import select
import struct
from contextlib import ExitStack

import pytest

from fakekfd.uapi.kfd import SMI_EVENTS
from tests.machines import machine_with

VM_FAULT, THROTTLE, RESETS, ALL_PROCESSES = 1, 2, 12, 1 << 63


@pytest.fixture
def start():
    """Gives the running machine, and a function that opens a GPU's events with a mask."""

    def listen(gpu, mask):
        with open("/dev/kfd", "rb") as device:
            _, descriptor = struct.unpack(
                "II", fcntl.ioctl(device, SMI_EVENTS, struct.pack("II", gpu.gpu_id, 0))
            )
        stack.callback(os.close, descriptor)
        assert os.write(descriptor, struct.pack("QQ", mask, 0)) == 8
        return descriptor

    with ExitStack() as stack:
        yield lambda *cards, **tables: (stack.enter_context(machine_with(*cards, **tables).patch()), listen)


def heard(descriptor):
    if select.select([descriptor], [], [], 0)[0]:
        return os.read(descriptor, 1 << 16).decode()
    with pytest.raises(BlockingIOError):
        os.read(descriptor, 1)
    return ""


def test_a_listener_hears_the_resets_of_its_own_gpu(start):
    machine, listen = start("mi210", "mi210")
    first, second = machine.gpus
    wanted, other, deaf = listen(first, RESETS), listen(second, RESETS), listen(first, THROTTLE)
    machine.hang(first.pci)
    assert heard(wanted) == "3 1 job hang on ring:comp_1.0.0\n"
    machine.reset(first.pci)
    machine.reset(first.pci)
    machine.ecc_error(first.pci, uncorrectable=1)
    assert heard(wanted) == "4 1 \n3 2 user trigger\n4 2 \n3 3 RAS error\n4 3 \n"
    assert heard(wanted) == heard(other) == heard(deaf) == heard(listen(first, RESETS)) == ""
    with pytest.raises(OSError) as failure:
        os.write(wanted, bytes(7))
    assert failure.value.errno == errno.EFAULT


def test_events_that_do_not_fit_are_lost(start):
    machine, listen = start("rx580", kernel="6.1")
    descriptor = listen(machine.gpus[0], RESETS)
    for _ in range(200):
        machine.reset(machine.gpus[0].pci)
    text = heard(descriptor)
    assert text.startswith("3 1\n4 1\n3 2\n") and 1024 - 5 < len(text) <= 1024
    assert heard(descriptor) == ""


def test_each_partition_tells_of_a_reset_and_only_the_first_of_throttling(start):
    machine, listen = start({"model": "mi300x", "partition": "dpx"})
    listeners = [listen(gpu, THROTTLE | RESETS) for gpu in machine.gpus]
    machine.set_sensors(machine.gpus[0].pci, throttling=["power", "memory"])
    machine.reset(machine.gpus[0].pci)
    reset = "3 1 user trigger\n4 1 \n"
    assert [heard(each) for each in listeners] == [f"2 400000001:1\n{reset}", reset]
    assert "WARN: GPU is throttled, expect performance decrease. PPT and HBM." in machine.dmesg


@pytest.mark.parametrize(("kernel", "is_public"), [("6.8", True), ("6.12.122", False)])
def test_who_hears_of_another_process_s_page_fault(kernel, is_public, start):
    machine, listen = start("mi210", kernel=kernel)
    (gpu,) = machine.gpus
    plain, everything = listen(gpu, VM_FAULT), listen(gpu, VM_FAULT | ALL_PROCESSES)
    machine.page_fault(gpu.pci, pid=0x3FFFFF, name="train", address=0x7F0000001234)
    assert (heard(plain), heard(everything)) == ("1 3fffff:train\n" * is_public, "1 3fffff:train\n")
    assert "in page starting at address 0x00007f0000001000" in machine.dmesg
