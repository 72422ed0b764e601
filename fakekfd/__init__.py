"""Test AMD GPU software without AMD GPUs."""

# Names load on first use: pytest imports this package in every project that has it installed.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from fakekfd import strategies
    from fakekfd.errors import (
        ChangeError,
        CrashError,
        FakeKfdError,
        ProfileError,
        RenderError,
        ReportError,
        SandboxError,
    )
    from fakekfd.importers import from_reports
    from fakekfd.kernel.truth import Gpu, Skipped
    from fakekfd.kernel.verbs import Changes
    from fakekfd.launches import KernelLaunch, SkippedKernelWarning
    from fakekfd.machine import Machine, from_dict, load, loads, patch, render
    from fakekfd.running import RunningMachine
    from fakekfd.tree.truth import Card
    from fakekfd.tree.users import GpuProcess

__version__ = "0.1.0"

__all__ = [
    "Card",
    "ChangeError",
    "Changes",
    "CrashError",
    "FakeKfdError",
    "Gpu",
    "GpuProcess",
    "KernelLaunch",
    "Machine",
    "ProfileError",
    "RenderError",
    "ReportError",
    "RunningMachine",
    "SandboxError",
    "Skipped",
    "SkippedKernelWarning",
    "from_dict",
    "from_reports",
    "load",
    "loads",
    "patch",
    "render",
    "strategies",
]

_HOMES = {
    "errors": (
        "ChangeError",
        "CrashError",
        "FakeKfdError",
        "ProfileError",
        "RenderError",
        "ReportError",
        "SandboxError",
    ),
    "importers": ("from_reports",),
    "kernel.truth": ("Gpu", "Skipped"),
    "kernel.verbs": ("Changes",),
    "launches": ("KernelLaunch", "SkippedKernelWarning"),
    "machine": ("Machine", "from_dict", "load", "loads", "patch", "render"),
    "running": ("RunningMachine",),
    "tree.truth": ("Card",),
    "tree.users": ("GpuProcess",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        from fakekfd.unfaked import real_filesystem

        with real_filesystem():
            if name == "strategies":
                return import_module("fakekfd.strategies")
            for home, names in _HOMES.items():
                if name in names:
                    return getattr(import_module(f"fakekfd.{home}"), name)
        raise AttributeError(f"module 'fakekfd' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
