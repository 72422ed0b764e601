"""One small report for each kind of thread that is hard to read. The corpus has their right values."""

import csv
from pathlib import Path

import pytest

import fakekfd
from fakekfd.importers.reports import imported

GIB = 1 << 30


def gtt_total(machine):
    with machine.patch():
        return int(Path(f"/sys/bus/pci/devices/{machine.gpus[0].pci}/mem_info_gtt_total").read_text())


# What the column "other" says in words.
FACTS = {
    "template-gpu-field": (
        lambda machine: (
            machine.gpus[0].pci,
            machine.gpus[0].compute_units,
            machine.to_dict()["cpu"]["model"],
        ),
        ("0000:2f:00.0", 40, "AMD Ryzen 5 5600X 6-Core Processor"),
    ),
    "llama-cpp-log": (lambda machine: [gpu.compute_units for gpu in machine.gpus], [96, 96]),
    "comfyui-log": (lambda machine: machine.gpus[0].compute_units, 40),
    "torch-collect-env": (lambda machine: machine.gpus[0].compute_units, 32),
    "ollama-log": (lambda machine: round(machine.gpus[0].vram_bytes / GIB, 1), 8.0),
    "rocm-smi-table": (
        lambda machine: [(gpu.node, gpu.compute_units, gpu.vram_bytes // GIB) for gpu in machine.gpus],
        [(node, 304, 191) for node in range(2, 10)],
    ),
    "amd-smi-table": (
        lambda machine: (
            machine.gpus[0].pci,
            machine.gpus[0].vram_bytes >> 20,
            machine.to_dict()["driver"]["dkms"],
            machine.to_dict()["runtime"]["rocm"],
        ),
        ("0000:2d:00.0", 16304, "6.14.14", "7.0"),
    ),
    "second-persons-lspci": (
        lambda machine: (machine.gpus[0].pci, machine.kernel.startswith("6.8.0-90")),
        ("0000:0a:00.0", False),
    ),
    "lspci-old-vega-name": (
        lambda machine: [gpu.pci for gpu in machine.gpus],
        ["0000:0a:00.0", "0000:43:00.0"],
    ),
    "lspci-name-gives-other-card": (
        lambda machine: (round(machine.gpus[0].vram_bytes / GIB), machine.gpus[0].compute_units),
        (16, 64),
    ),
    "apu-ttm-limit": (
        lambda machine: (machine.gpus[0].vram_bytes, gtt_total(machine)),
        (66818834432, 128849018880),
    ),
    "kernel-in-os-field": (lambda machine: machine.kernel, "6.14.6-arch1-1"),
}


def test_each_gives_its_gpus_and_no_other_card(corpus):
    with open(corpus / "failing-reports/expected.tsv") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert len(rows) >= 16
    for row in rows:
        machine = fakekfd.from_reports(corpus / "failing-reports" / row["file"])
        assert ",".join(gpu.gfx for gpu in machine.gpus) == row["gfx"], row["file"]
        assert ",".join(hex(gpu.device_id) for gpu in machine.gpus) == row["device_ids"], row["file"]
        assert machine.skipped == [], row["file"]


@pytest.mark.parametrize("name", FACTS)
def test_each_gives_its_other_values(corpus, name):
    fact, expected = FACTS[name]
    assert fact(fakekfd.from_reports(corpus / "failing-reports" / f"{name}.txt")) == expected


@pytest.mark.parametrize(
    ("name", "note"),
    [("second-persons-lspci", "--machine 2 gives another"), ("advice-quotes-a-log-line", "quoted as advice")],
)
def test_what_is_left_out_is_said(corpus, name, note):
    [said] = imported([str(corpus / "failing-reports" / f"{name}.txt")]).notes
    assert note in said
