"""What a test is told of the kernels that programs launch."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class KernelLaunch:
    """A kernel that a program launched, and that was not executed. Both sizes count work-items."""

    pid: int
    pci: str
    gpu_id: int
    name: str | None
    grid: tuple[int, ...]
    workgroup: tuple[int, ...]
