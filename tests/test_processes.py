"""Declared processes, as monitors find them. The formats are those of kfd_process.c and amdgpu_fdinfo.c."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import fakekfd
from tests.conformance.rocm import output
from tests.conformance.test_native_rocm_smi import RocmSmi
from tests.machines import Files, machine_with

GIB = 1 << 30
EMPTY = {"model": "mi300x", "pci": "03:00.0", "sensors": {"vram_used": 0}}
KFD = Path("/sys/class/kfd/kfd/proc")


def card_file(card, name):
    return int(Path(card.sysfs_path, name).read_text())


def test_one_figure_shows_everywhere_until_the_process_stops():
    with machine_with(EMPTY).patch() as kfd:
        (card,), (gpu,) = kfd.cards, kfd.gpus
        kfd.stop_clock()
        kfd.start_process(card, name="/opt/bin/train", vram=GIB + 1, busy_percent=50)
        kfd.advance_clock(2)
        (process,), held = kfd.processes, GIB + 4096
        assert (process.vram, kfd.cards[0].vram_used, card_file(card, "mem_info_vram_used")) == (held,) * 3
        assert int((KFD / f"{process.pid}/vram_{gpu.gpu_id}").read_text()) == held
        assert int((KFD / f"{process.pid}/stats_{gpu.gpu_id}/cu_occupancy").read_text()) == 152
        assert card_file(card, "gpu_busy_percent") == 50
        fdinfo = "".join(each.read_text() for each in Path(f"/proc/{process.pid}/fdinfo").iterdir())
        assert {
            "drm-driver:\tamdgpu",
            "drm-pdev:\t0000:03:00.0",
            f"drm-memory-vram:\t{held >> 10} KiB",
            "drm-engine-compute:\t1000000000 ns",
        } < set(fdinfo.splitlines())
        kfd.stop_process(process.pid)
        assert (os.listdir(KFD), os.path.exists(f"/proc/{process.pid}")) == ([], False)
        assert (card_file(card, "mem_info_vram_used"), card_file(card, "gpu_busy_percent")) == (0, 0)


def test_psutil_ps_and_rocm_smi_find_it_by_name(tool, program):
    smi = RocmSmi(tool("rocm-smi-7.0.2/bin/rocm-smi"), (7, 0, 2))
    with machine_with(EMPTY, process=[{"name": "train", "vram": "8 GiB"}]).patch(commands="real") as kfd:
        (process,) = kfd.processes
        assert psutil.Process(process.pid).name() == "train"
        assert f"{process.pid} train" in output(kfd, [program("ps"), "-eo", "pid,comm"]).splitlines()
        row = smi.json(kfd, "--showpids")["system"][f"PID{process.pid}"]
        assert row.split(", ")[:3] == ["train", "1", str(8 * GIB)]


def test_a_shell_declares_and_stops_one(tmp_path):
    ctl = f"{sys.executable} -m fakekfd ctl"
    script = (
        f"{ctl} start-process 09:00.0 name=train vram=1GiB; {ctl} status --json; {ctl} stop-process train"
    )
    command = [sys.executable, "-m", "fakekfd", "run", "rx580", "--", "sh", "-ec", f"{script}; ls {KFD}"]
    (process,) = json.loads(subprocess.check_output(command))["processes"]
    assert (process["name"], process["vram"]) == ("train", GIB)


@pytest.mark.parametrize(
    ("asked", "message"),
    [({"vram": "25 GiB"}, "do not fit"), ({"partition": 8}, "from 0 to 7"), ({"name": ""}, "name")],
)
def test_a_process_that_cannot_be_changes_nothing(asked, message):
    with machine_with(EMPTY | {"partition": "cpx"}).patch() as kfd:
        with pytest.raises(fakekfd.FakeKfdError, match=message):
            kfd.start_process("03:00.0", **asked)
        assert (kfd.processes, os.listdir(KFD)) == ([], [])


@pytest.mark.parametrize(
    ("card", "counters", "occupancy"), [("rx580", 0, 0), ("mi210", 1, 1), ("rx6600", 1, 0)]
)
def test_which_chips_have_which_files(card, counters, occupancy):
    machine = machine_with(card, process=[{}])
    files, folder, number = Files(machine), f"{KFD}/{machine.processes[0].pid}", machine.gpus[0].gpu_id
    assert files.exists(f"{folder}/counters_{number}") == counters
    assert files.exists(f"{folder}/stats_{number}/cu_occupancy") == occupancy


@pytest.mark.parametrize(
    ("card", "kernel", "present"),
    [("renoir", "6.1", True), ("vega64", "6.1", False), ("vega64", "6.12", True)],
)
def test_which_chips_have_ip_discovery(card, kernel, present):
    assert (
        Files(machine_with(card, kernel=kernel)).exists("/sys/class/drm/card0/device/ip_discovery") == present
    )


def test_only_programs_hold_a_render_node():
    script = "exec 7</dev/dri/renderD128; echo $$; find /proc/[0-9]*/fd -lname '/dev/dri/*' 2>/dev/null; true"
    shell, *links = output(machine_with("rx580"), ["sh", "-c", script]).split()
    assert f"/proc/{shell}/fd/7" in links and {os.path.basename(each) for each in links} == {"7"}
