"""What went wrong on the machine, and the variables that the program ran with."""

import errno
import os
import re

from fakekfd.importers.findings import Findings, Incident
from fakekfd.importers.formats.scanning import ADDRESS, NUMBER, Field, Scanner, address

VARIABLES = {
    "HSA_OVERRIDE_GFX_VERSION": r"[0-9]{1,2}\.[0-9]\.[0-9]{1,2}",
    **dict.fromkeys(
        ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"),
        "(?:-?[0-9]{1,3}|GPU-[0-9a-f]{1,16})(?:,(?:[0-9]{1,3}|GPU-[0-9a-f]{1,16})){0,63}",
    ),
    **dict.fromkeys(("HSA_XNACK", "HSA_ENABLE_SDMA"), "[01]"),
}

_OPEN_ERRORS = {
    os.strerror(number): errno.errorcode[number]
    for number in (errno.EACCES, errno.ENOENT, errno.EPERM, errno.ENOMEM, errno.EFAULT, errno.EINVAL)
} | {"Resource temporarily unavailable": "EAGAIN", "No such device": "ENODEV"}
_DEVICE = f"amdgpu {ADDRESS}: (?:amdgpu: )?"
_SCANNER = Scanner(
    {
        "open": f"nable to open /dev/kfd read-write: ({'|'.join(_OPEN_ERRORS)})",
        "traced": rf'"/dev/kfd", O_RDWR[A-Z_|]{{0,30}}\) = -1 E[A-Z]{{2,8}} \(({"|".join(_OPEN_ERRORS)})\)',
        "unloaded": "ROCk module is NOT loaded",
        "probe": rf"amdgpu: probe of {ADDRESS} failed with error -([0-9]{{1,4}})",
        "new_probe": rf"{_DEVICE}probe with driver amdgpu failed with error -([0-9]{{1,4}})",
        "fatal": f"{_DEVICE}Fatal error during GPU init",
        "fault": rf"{_DEVICE}(?:\[\w{{3,8}}\] (?:no-retry |retry |VMC )?page fault|GPU fault detected)",
        "fault_address": "page starting at address 0x([0-9a-f]{1,16})",
        "seen_fault": rf"Memory access fault by GPU node-{NUMBER}(?: \(Agent handle: \w{{1,18}}\))?"
        "(?: on address 0x([0-9a-f]{1,16}))?",
        "hang": rf"{_DEVICE}(?:ring [\w.]{{2,20}} timeout, signaled|MES failed to respond to msg)",
        "old_hang": r"\*ERROR\* (?:ring [\w.]{2,20} timeout, signaled|MES failed to respon)",
        "seen_hang": rf"HW Exception by GPU node-{NUMBER}[^\n]{{0,50}}GPU Hang",
        "reset": f"{_DEVICE}GPU reset begin",
        "wsl": r"\nWSL environment detected",
        **{name: rf"{name}(?:=|: ?)[\"']?({value})(?![\w,]|\.[0-9])" for name, value in VARIABLES.items()},
    }
)
_KINDS = {
    "fault": "page fault",
    "hang": "hang",
    "reset": "reset",
    "probe": "failed probe",
    "fatal": "failed probe",
}
_MOST_INCIDENTS = 16


def read(text: str, findings: Findings) -> None:
    for field in _SCANNER.fields(text):
        findings.mentions += 1
        if field.key in VARIABLES:
            findings.environment.setdefault(field.key, field.values[0])
        elif field.key in ("open", "traced"):
            findings.open_error = findings.open_error or _OPEN_ERRORS[field.values[0]]
        elif field.key == "unloaded":
            findings.unloaded_by = field.text
        elif field.key == "wsl":
            findings.without_kfd = "WSL"
        elif field.key == "fault_address":
            for incident in findings.incidents[-1:]:
                if incident.kind == "page fault" and incident.number is None:
                    incident.number = int(field.values[0], 16)
        else:
            _add(_incident(field), findings)


def _incident(field: Field) -> Incident:
    incident = Incident(_KINDS[re.sub("^(?:seen|old|new)_", "", field.key)])
    if field.key.startswith("seen"):
        incident.node = int(field.values[0])
    elif field.values:
        incident.pci = address(field.values[0])
    if len(field.values) > 1 and field.values[1]:
        incident.number = int(field.values[1], 16 if incident.kind == "page fault" else 10)
    return incident


def _add(incident: Incident, findings: Findings) -> None:
    """A log repeats a fault many times, so only the first of each kind on each card is kept."""
    for known in findings.incidents:
        if (known.kind, known.pci, known.node) == (incident.kind, incident.pci, incident.node):
            known.number = incident.number if known.number is None else known.number
            return
    if len(findings.incidents) < _MOST_INCIDENTS:
        findings.incidents.append(incident)
