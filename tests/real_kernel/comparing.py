"""Run one probe on a real kernel and on the fake machine that has its hardware, and compare the answers."""

import re
import subprocess
import tempfile
import zlib
from collections import Counter
from pathlib import Path

import fakekfd
from tests.real_kernel import guest

FOLDERS = [
    "kfd=/sys/class/kfd/kfd",
    "module=/sys/module/amdgpu",
    "ttm=/sys/module/ttm/parameters",
    "driver=/sys/bus/pci/drivers/amdgpu",
    "drm=/sys/class/drm",
    "pci=/sys/bus/pci/devices/0000:01:00.0",
]
# The facts that are known to differ, and why.
KNOWN = {
    r"kfd \./(uevent|dev) content": "KFD's major number is given out at boot",
    r"module \./(notes/|sections/|coresize)": "the size, notes and section addresses of one build",
    r"module \./parameters/pcie_p2p|calls (ioctl 0x2[01]|xnack)": "Debian builds without P2P and SVM",
    r"calls ioctl 0x(1b|22|26)": "wave state, CRIU and the debugger are not emulated",
    r"log amdgpu: (Queue id|Process device data|No pdd)": "an ioctl's bad arguments are not logged",
    r"pci \./(resource|config|d3cold|link/|power_state|power/(runtime_active_time|autosuspend))": (
        "QEMU's display has other BARs, capabilities and power states"
    ),
    r"pci \./(firmware_node|power/wakeup|reset|waiting_for_supplier)": "ACPI and PCI resets are not modelled",
}


def facts_of(output):
    return dict(line.split("\t") for line in output.splitlines())


def guests_machine(release, real):
    """Memory sizes depend on what the kernel reserved, so they are an input."""
    banks = (real[f"kfd ./topology/nodes/{node}/mem_banks/0/properties content"] for node in (0, 1))
    memory = [int(re.search(r"size_in_bytes (\d+)", bank)[1]) for bank in banks]
    cpu = {"threads": 4, "threads_per_core": 1, "sockets": 2, "memory": memory}
    cpu |= {"clock": 0, "memory_width": 0, "memory_clock": 0}
    board = {"oem_id": "BOCHS ", "oem_table_id": "BXPC    ", "acpi_revision": 1}
    card = {"model": "aspeed", "pci": "01:00.0", "driver": "none", "pcie_generation": 1, "numa_node": -1}
    card |= {"vendor_id": 0x1234, "device_id": 0x1111, "revision": 2, "pci_class": 0x038000}
    card |= {"subsystem_vendor": 0x1AF4, "subsystem_device": 0x1100}
    return fakekfd.from_dict({"format": 1, "kernel": release, "cpu": cpu, "board": board, "card": [card]})


def report(release, real, ours) -> bool:
    different = [fact for fact in {**real, **ours} if real.get(fact) != ours.get(fact)]
    reasons = {
        fact: next((why for pattern, why in KNOWN.items() if re.match(pattern, fact)), None)
        for fact in different
    }
    totals, misses = (Counter(fact.split()[0] for fact in facts) for facts in ({**real, **ours}, different))
    print(
        f"{release}:",
        ", ".join(f"{name} {total - misses[name]} of {total}" for name, total in totals.items()),
    )
    for why, count in Counter(filter(None, reasons.values())).items():
        print(f"  {count:3} {why}")
    for fact in (fact for fact, why in reasons.items() if not why):
        print(f"  UNEXPLAINED {fact}: Linux {real.get(fact)}; fakekfd {ours.get(fact)}")
    return all(reasons.values())


def real_answers(kernel, probe):
    """A boot takes half a minute, so its answers are kept beside the kernel until the question changes."""
    question = zlib.crc32(probe.read_bytes() + f"{FOLDERS}{guest.HARDWARE}{guest.INIT}".encode())
    kept = kernel / f"answers-{question:08x}.txt"
    if not kept.exists():
        kept.write_text(guest.run_probe(kernel, probe, FOLDERS, probe.parent))
    return kept.read_text()


def check(kernel: Path) -> bool:
    release = guest.release_of(kernel)
    with tempfile.TemporaryDirectory() as scratch:
        probe = Path(scratch, "probe")
        subprocess.run(["cc", "-static", "-o", probe, Path(__file__).with_name("probe.c")], check=True)
        real = facts_of(real_answers(kernel, probe))
        fake = guests_machine(release, real).run(
            [probe, *FOLDERS], capture_output=True, text=True, check=True
        )
    return report(release, real, facts_of(fake.stdout))
