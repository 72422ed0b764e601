"""A GPU's free-running counter."""

from fakekfd.profile.hardware import Hardware


def counter_khz(hardware: Hardware) -> int:
    major = hardware.gfx_version[0]
    return 25_000 if major < 9 else 100_000


def gpu_clock(hardware: Hardware, nanoseconds: int) -> int:
    return nanoseconds * counter_khz(hardware) // 10**6
