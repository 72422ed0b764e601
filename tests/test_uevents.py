"""A uevent socket hears the machine, under patch() and in a program. The monitors' tests have libudev."""

import os
import socket
import subprocess
import sys

import pytest

import fakekfd
from tests.machines import machine_with

KERNEL, UDEV = 1, 2
LISTENER = """
import socket
for _ in range(3):  # the first two are closed again
    heard = socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, 15)
    heard.bind((0, 1))
print("ready", flush=True)
while not (heading := heard.recv(8192).partition(b"\\0")[0].decode()).startswith("bind@"):
    print(heading)
"""


def listen(groups):
    heard = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK, 15)
    heard.bind((0, groups))
    return heard


def drained(heard):
    messages = []
    with pytest.raises(BlockingIOError):
        while True:
            messages.append(heard.recv(8192))
    return messages


def test_the_kernel_tells_of_a_card_that_goes():
    """As kobject_uevent_env words it."""
    with fakekfd.load("rx580").patch() as machine, listen(KERNEL) as heard, listen(0) as deaf:
        (card,) = machine.cards
        machine.set_sensors(card, power=50)
        assert drained(heard) == []
        machine.unplug(card)
        messages, path = [each.decode().split("\0") for each in drained(heard)], card.sysfs_path[4:]
        assert drained(deaf) == []
    assert [each[0] for each in messages[-2:]] == [f"unbind@{path}", f"remove@{path}"]
    (render,) = (each for each in messages if each[0] == f"remove@{path}/drm/renderD128")
    assert {"ACTION=remove", "SUBSYSTEM=drm", "MAJOR=226", "MINOR=128", "DEVNAME=dri/renderD128"} < {*render}
    numbers = [int(each[-2].removeprefix("SEQNUM=")) for each in messages]
    assert numbers == sorted(set(numbers))


def test_udev_follows_except_in_a_container():
    for access, runs in (({}, True), ({"gpus": [0]}, False)):
        with machine_with("rx580", access=access).patch() as machine, listen(UDEV) as heard:
            machine.unload_driver()
            assert {each[:8] for each in drained(heard)} == ({b"libudev\0"} if runs else set())


def test_a_change_in_another_process_is_heard():
    with fakekfd.load("rx580").patch() as machine, listen(KERNEL) as heard:
        machine.run(["sh", "-c", f"echo 1 > {machine.cards[0].sysfs_path}/remove"], check=True)
        heard.settimeout(120)
        assert heard.recv(8192).startswith(b"remove@/devices/pci")


def test_a_program_hears_a_card_come():
    with fakekfd.load("rx580").patch() as machine:
        (card,) = machine.cards
        machine.unplug(card)
        with subprocess.Popen([sys.executable, "-c", LISTENER], stdout=subprocess.PIPE, text=True) as program:
            assert program.stdout.readline() == "ready\n"
            machine.plug(card)
            lines = program.communicate(timeout=120)[0].splitlines()
    assert lines[0] == f"add@{card.sysfs_path[4:]}"
    assert {"card0", "renderD128", "hwmon0"} <= set(map(os.path.basename, lines))


def test_other_sockets_are_left_alone():
    code = (
        "import socket as s; r = s.socket(s.AF_NETLINK, s.SOCK_RAW); r.bind((0, 0)); r.getsockname()[1] + 1"
    )
    with fakekfd.load("rx580").patch() as machine:
        exec(code + "; r.close()")
        machine.run([sys.executable, "-c", code], check=True)
