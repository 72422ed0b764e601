"""The shim spares a program held calls, and changes none of their results.

Held calls are counted by the kernel: each puts the thread to sleep, which getrusage reports.
"""

import ctypes
import json
import mmap
import os
import random
import resource
import struct
import subprocess
import sys
import time
from pathlib import Path

import pytest

import fakekfd
from fakekfd.frontends.sandbox.shim.availability import obstacle
from tests.machines import machine_with
from tests.sandbox.harness import (
    CARD,
    PATIENCE,
    SLOWDOWN,
    TOPOLOGY,
    needs_sandbox,
    output,
    python_running,
    talking_to,
)
from tests.sandbox.probes import failure, libc, read

pytestmark = needs_sandbox
HERE = Path(__file__).parent
B550 = fakekfd.load("b550-3gpu")
GPU_ID = f"{TOPOLOGY}/nodes/1/gpu_id"


@pytest.fixture(autouse=True)
def shim(require, monkeypatch):
    monkeypatch.delenv("FAKEKFD_SANDBOX", raising=False)
    require(not obstacle(), f"the shim, but {obstacle()}")


def with_and_without(monkeypatch, *arguments, **options):
    outputs = [output(*arguments, **options)]
    monkeypatch.setenv("FAKEKFD_SANDBOX", "noshim")
    return [*outputs, output(*arguments, **options)]


def count_held(host_directory):
    def waits(work):
        for _ in range(3):
            work()
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
        for _ in range(100):
            work()
        return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw - before

    parent = os.open(host_directory, os.O_RDONLY)
    device = os.open("/dev/dri/renderD128", os.O_RDWR)
    assert len({os.fstat(device) for _ in range(3)} | {os.stat("/dev/dri/renderD128")}) == 1
    works = {
        "fstat of a device": lambda: os.fstat(device),
        "read": lambda: read(GPU_ID),
        "read of a card": lambda: read(f"{CARD}/vendor"),
        "stat": lambda: os.stat(f"{TOPOLOGY}/nodes"),
        "access": lambda: os.access(GPU_ID, os.R_OK),
        "readlink": lambda: os.readlink("/sys/class/kfd/kfd"),
        "listing": lambda: os.listdir(f"{TOPOLOGY}/nodes"),
        "walk": lambda: list(os.fwalk(f"{TOPOLOGY}/nodes/1/io_links")),
        "the host's file": lambda: read(f"{host_directory}/file"),
        "the host's listing": lambda: os.listdir(host_directory),
        "the host's relative stat": lambda: os.stat("file", dir_fd=parent),
        "the host's parent": lambda: os.close(os.open("..", os.O_DIRECTORY, dir_fd=parent)),
    }
    print(json.dumps({name: waits(work) for name, work in works.items()}))


@pytest.mark.exhaustive
def test_repeated_calls_are_not_held(monkeypatch, tmp_path):
    (tmp_path / "file").write_text("text")
    on, off = map(json.loads, with_and_without(monkeypatch, B550, python_running(count_held, str(tmp_path))))
    assert {name: count for name, count in on.items() if count > 10} == {}
    assert min(off.values()) >= 50


def walk_everything():
    before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_nvcsw
    found = subprocess.check_output(["grep", "-r", ".", f"{TOPOLOGY}/"], text=True)
    print(json.dumps([found, resource.getrusage(resource.RUSAGE_CHILDREN).ru_nvcsw - before]))


@pytest.mark.exhaustive
def test_a_first_walk_is_mostly_not_held(monkeypatch):
    outputs = with_and_without(monkeypatch, fakekfd.load("mi300x"), python_running(walk_everything))
    (on, few), (off, many) = map(json.loads, outputs)
    assert on == off and "simd_count" in on
    assert few < many / 10


@pytest.mark.exhaustive
def test_every_entry_looks_the_same(monkeypatch):
    roots = "/sys/class/drm /sys/devices/pci0000:00 /sys/devices/virtual/kfd /sys/module/amdgpu"
    script = f"""for round in 1 2; do
        find {roots} -printf '%p %y %m %n %s %i %U %G %D %b %l\\n'
        cat {CARD}/vendor {CARD}/uevent {TOPOLOGY}/nodes/*/*/*/properties
    done"""
    on, off = with_and_without(monkeypatch, B550, script)
    assert on == off and on.count("\n") > 500


@pytest.mark.exhaustive
def test_the_table_of_file_calls_with_a_filled_table(monkeypatch):
    """The second round finds everything in the table. tests/file_calls checks a first against Linux."""
    script = (
        f"{sys.executable} -m tests.file_calls.table >/dev/null; {sys.executable} -m tests.file_calls.table"
    )
    on, off = with_and_without(
        monkeypatch, B550, f"{script}; grep -c shim- /proc/self/maps >/dev/null; echo $?", cwd=HERE.parents[1]
    )
    assert on.endswith("\n0\n") and off.endswith("\n1\n")
    assert json.loads(on[:-2]) == json.loads(off[:-2])


@pytest.mark.exhaustive(quick=1)
@pytest.mark.parametrize("compiler", ["gcc", "musl-gcc"])
def test_bad_pointers_shared_positions_and_cancellation(compiler, program, monkeypatch, tmp_path):
    options = ["-fexceptions"] * (compiler == "gcc")
    subprocess.run(
        [program(compiler), "-w", *options, HERE / "shim_probe.c", "-o", tmp_path / "probe"], check=True
    )
    on, off = with_and_without(monkeypatch, B550, [tmp_path / "probe"], cwd=tmp_path)
    assert on == off
    assert on.count("Bad address") >= 8 and "read(0, text, 7): 7" in on
    assert compiler != "gcc" or "cancels(open(FILE_, O_RDONLY)): 1" in on


def test_a_held_call_in_a_directory_that_was_added_whole_changes_nothing(monkeypatch):
    """stat(1) uses statx, which is always held."""
    caches = f"{TOPOLOGY}/nodes/1/caches"
    script = f"""for round in 1 2; do
        find {caches} -printf '%p %y %m %n %s %i\\n'; cat {caches}/*/properties {caches}/7/../8/properties
        stat -c '%n %h %i' {caches}/7 {caches}/8/properties {caches}/9/absent 2>&1; ls -ai {caches}/7
    done"""
    on, off = with_and_without(monkeypatch, B550, script)
    assert on == off and on.count("sibling_map") > 100 and "No such file" in on


def open_directories(top):
    def nodes(path, start=None):
        return sorted(os.listdir(os.open(path, os.O_DIRECTORY, dir_fd=start)))

    for _ in range(3):
        here = os.open(top, os.O_DIRECTORY)
        assert nodes(f"{top}/link/nodes") == nodes("link/nodes", here) == ["0", "1"]
        assert failure(os.open, "link", os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=here) == "ENOTDIR"
        assert failure(os.open, "absent", os.O_DIRECTORY, dir_fd=here) == "ENOENT"
        for _ in range(top.count("/")):
            here = os.open("..", os.O_DIRECTORY, dir_fd=here)
        for name in TOPOLOGY.split("/")[1:]:
            here = os.open(name, os.O_DIRECTORY, dir_fd=here)
        print(nodes("nodes", here))


def test_the_hosts_links_and_parents_lead_into_the_machine(tmp_path):
    (tmp_path / "link").symlink_to(TOPOLOGY)
    assert output(B550, python_running(open_directories, str(tmp_path))) == "['0', '1']\n" * 3


def serve():
    """Evaluates each line, three times over unless it starts with a space, so that the table is used."""
    names = {"read": read, "failure": failure, "os": os}
    for line in sys.stdin:
        print([eval(line, names) for _ in range(1 if line[0] == " " else 3)][-1], flush=True)


@pytest.fixture
def asked():
    with B550.patch() as kfd, talking_to(python_running(serve)) as process:

        def ask(expression):
            print(expression, file=process.stdin)
            return process.stdout.readline().strip()

        yield kfd, ask
        process.stdin.close()


def test_the_next_call_sees_another_processs_change(asked):
    kfd, ask = asked
    listing = f"sorted(os.listdir('{TOPOLOGY}/nodes'))"
    assert ask(listing) == "['0', '1']"
    assert (
        ask(f"(held := os.open('{GPU_ID}', 0), begun := os.open('{GPU_ID}', 0)) and os.read(begun, 1)")
        == "b'1'"
    )
    kfd.unplug("0000:0e:00.0")
    assert ask(f" {listing}") == "['0']"
    assert ask(f" failure(os.stat, '{GPU_ID}'), failure(os.read, held, 9)") == "('ENOENT', 'ENODEV')"
    assert ask(" os.read(begun, 9)") == repr(f"{B550.gpus[0].gpu_id}\n".encode()[1:])


def test_failures_triggers_and_recordings_get_every_call(asked):
    kfd, ask = asked
    reading, opened = f"read('{GPU_ID}').strip()", f"(held := os.open('{GPU_ID}', 0)) > 0"
    assert (ask(reading), ask(opened)) == (str(B550.gpus[0].gpu_id), "True")
    kfd.fail(GPU_ID)
    assert ask(" failure(os.read, held, 9)") == "EIO"
    ask(reading)
    with kfd.record() as calls:
        ask(reading)
    assert [call.operation for call in calls].count("open") == 3
    ask(reading)
    kfd.on_read(GPU_ID, nth=3).unplug("0000:0e:00.0")
    assert ask(f"failure(read, '{GPU_ID}')") == "ENODEV"


def move_to_another_machine():
    from fakekfd import load
    from fakekfd.frontends.sandbox.entry import Settings, enter
    from fakekfd.linux.live import Live

    print([read(GPU_ID) for _ in range(3)][-1])
    enter(Live(load("mi300x")._state), Settings())
    print(*{read(GPU_ID) for _ in range(3)})


def test_a_process_that_moves_to_another_machine_leaves_the_table_behind():
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    words = output(B550, python_running(move_to_another_machine), env=environment).split()
    assert words == [str(each.gpus[0].gpu_id) for each in (B550, fakekfd.load("mi300x"))]


def confine_self():
    """As OpenSSH does. Its filter kills the process at openat2, which the shim would call."""
    instructions = struct.pack(
        "HBBI" * 4, 0x20, 0, 0, 0, 0x15, 0, 1, 437, 6, 0, 0, 1 << 31, 6, 0, 0, 0x7FFF0000
    )
    buffer = ctypes.create_string_buffer(instructions)
    os.stat("/etc/passwd")
    assert libc.prctl(22, 2, struct.pack("HP", 4, ctypes.addressof(buffer)), 0, 0) == 0
    print([read("/etc/passwd") for _ in range(3)][-1][:4])


def test_a_program_with_a_filter_of_its_own_meets_no_new_calls():
    assert output(B550, python_running(confine_self)) == "root\n"


def test_programs_cannot_see_how_it_is_loaded():
    text = output(B550, "ldd /bin/sh; env; test -e /etc/ld.so.preload || echo absent")
    assert "absent" in text and "shim-" not in text


def test_one_command_says_whether_it_is_in_use(monkeypatch):
    command = [sys.executable, "-m", "fakekfd", "run", "--check-shim"]
    assert subprocess.check_output(command, text=True) == "The shim is in use.\n"
    monkeypatch.setenv("FAKEKFD_SANDBOX", "noshim")
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1 and "FAKEKFD_SANDBOX turns it off" in result.stdout


@pytest.mark.parametrize(
    "seed", [1, *(pytest.param(each, marks=pytest.mark.exhaustive) for each in range(2, 6))]
)
def test_threads_forks_and_signals_see_no_stale_or_torn_value(seed, program, tmp_path):
    subprocess.run([program("gcc"), "-w", HERE / "shim_stress.c", "-o", tmp_path / "stress"], check=True)
    (tmp_path / "clock").write_bytes(bytes(16))
    machine = machine_with({"model": "rx6900xt", "count": 2})
    watched, other = (gpu.pci for gpu in machine.gpus)
    choices = random.Random(seed)
    with open(tmp_path / "clock", "r+b") as file, machine.patch() as kfd:
        clock = memoryview(mmap.mmap(file.fileno(), 16)).cast("q")
        [sensor] = Path(f"/sys/bus/pci/devices/{watched}/hwmon").glob("*/temp1_input")
        kfd.set_sensors(watched, temperature=1)
        with talking_to([tmp_path / "stress", str(seed), sensor, tmp_path / "clock"]) as process:
            try:
                assert process.stdout.readline() == "ready\n"
                for value in range(2, 80):
                    if value % 10 == 0:  # which empties the table
                        (kfd.plug if value % 20 == 0 else kfd.unplug)(other)
                    kfd.set_sensors(watched, temperature=value)
                    clock[0] = value
                    time.sleep(choices.random() * 0.02 * SLOWDOWN)
            finally:
                clock[1] = 1
            reads = process.communicate(timeout=PATIENCE)[0]
    assert process.returncode == 0 and int(reads) > 0
