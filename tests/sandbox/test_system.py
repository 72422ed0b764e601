"""uname, CPUs and NUMA nodes, and how ioctls get to the drivers."""

import ctypes
import fcntl
import os
import signal
import struct
import threading
import time

import fakekfd
from tests.sandbox.harness import inside, needs_sandbox, output, python_running
from tests.sandbox.probes import failure, libc, syscall

pytestmark = needs_sandbox

# From linux/kfd_ioctl.h
GET_VERSION = 0x80084B01
CREATE_EVENT, SET_EVENT, WAIT_EVENTS = 0xC0204B08, 0x40084B0A, 0xC0184B0C


def test_uname_gives_the_profiles_kernel_and_the_hosts_cpu():
    machine = fakekfd.load("b550-3gpu", kernel="5.15.0-91-generic")
    assert (
        output(machine, ["uname", "-rnm"])
        == f"{os.uname().nodename} 5.15.0-91-generic {os.uname().machine}\n"
    )


def test_a_machine_may_be_older_than_the_sandbox_needs_the_host_to_be():
    with fakekfd.load("rx580", kernel="4.13.9").patch():
        assert os.popen("uname -r").read() == "4.13.9\n"


@inside(overrides={"cpu.memory": "3 GiB"})
def test_the_size_of_memory():
    assert os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") == 3 << 30
    assert 0 < os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGESIZE") < 3 << 30


@inside(overrides={"cpu.threads": 384, "cpu.sockets": 2})
def test_more_cpus_than_the_host():
    assert os.cpu_count() == 384
    assert os.sched_getaffinity(0) == set(range(384))
    os.sched_setaffinity(0, {300, 500})
    assert failure(os.sched_setaffinity, 0, {384}) == "EINVAL"
    assert failure(syscall, "sched_getaffinity", 0, 8, ctypes.create_string_buffer(8)) == "EINVAL"
    assert os.sched_getaffinity(os.getpid()) == {300}
    assert os.popen("env -i nproc").read() == "1\n"


@inside(overrides={"cpu.threads": 1})
def test_fewer_cpus_than_the_host():
    assert {libc.sched_getcpu() for _ in range(50) if not time.sleep(0.001)} == {0}


@inside(overrides={"cpu.numa_nodes": 4})
def test_more_numa_nodes_than_the_host():
    mode, mask = ctypes.create_string_buffer(4), ctypes.create_string_buffer(8)
    syscall("get_mempolicy", mode, mask, 65, 0, 4)  # the nodes allowed
    assert mask.raw == struct.pack("Q", 0b1111)
    syscall("set_mempolicy", 2, struct.pack("Q", 0b1000), 65)  # bind
    syscall("get_mempolicy", mode, mask, 65, 0, 0)
    assert (mode.raw[0], mask.raw[0]) == (2, 0b1000)
    page = syscall("mmap", 1 << 30, 4096, 3, 0x22, -1, 0)
    assert syscall("mbind", page, 4096, 2, struct.pack("Q", 0b1000), 65, 0) == 0
    assert failure(syscall, "mbind", page, 4096, 2, struct.pack("Q", 0b10000), 65, 0) == "EINVAL"


@inside()
def test_ioctls_reach_the_driver_only_from_its_device():
    kfd = os.open("/dev/kfd", os.O_RDWR)
    for descriptor in (kfd, os.dup(kfd), os.dup2(kfd, 9)):
        assert struct.unpack("II", fcntl.ioctl(descriptor, GET_VERSION, bytes(8)))[0] == 1
    assert failure(syscall, "ioctl", kfd, GET_VERSION, 8) == "EFAULT"
    assert failure(fcntl.ioctl, os.open("/dev/null", 0), GET_VERSION, bytes(8)) == "ENOTTY"
    assert failure(os.read, kfd, 1) == failure(os.write, kfd, b"1") == "EINVAL"
    assert failure(os.read, os.open("/dev/dri/card0", os.O_NONBLOCK), 99) == "EAGAIN"
    assert os.isatty(kfd)  # kfd_ioctl goes by the number alone, and TCGETS has GET_VERSION's


@inside()
def test_a_wait_ends_by_time_out_or_by_another_thread_under_a_timer():
    kfd = os.open("/dev/kfd", os.O_RDWR)
    event = struct.unpack("Q6I", fcntl.ioctl(kfd, CREATE_EVENT, bytes(32)))[5]
    events = ctypes.create_string_buffer(struct.pack("40xI4x", event))

    def wait(milliseconds):
        arguments = bytearray(struct.pack("Q4I", ctypes.addressof(events), 1, 1, milliseconds, 9))
        fcntl.ioctl(kfd, WAIT_EVENTS, arguments)
        return arguments[20]

    start = time.monotonic()
    assert wait(50) == 1
    assert time.monotonic() - start >= 0.05
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.siginterrupt(signal.SIGALRM, False)
    signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
    assert wait(50) == 1
    signal.setitimer(signal.ITIMER_REAL, 0)
    threading.Timer(0.05, fcntl.ioctl, (kfd, SET_EVENT, struct.pack("II", event, 0))).start()
    assert wait(0xFFFFFFFF) == 0


def hold_kfd():
    os.open("/dev/kfd", os.O_RDWR)
    assert os.listdir("/sys/class/kfd/kfd/proc") == [str(os.getpid())]


def test_kfd_knows_a_process_until_it_ends():
    with fakekfd.load("b550-3gpu").patch() as kfd:
        output(kfd, python_running(hold_kfd))
        assert os.listdir("/sys/class/kfd/kfd/proc") == []
