"""What a card reads right now, so that hwmon, the pp_* files, gpu_metrics and the ioctls all agree."""

import errno
from collections.abc import Callable
from typing import NamedTuple

from fakekfd.kernel.state import Change, Device, State
from fakekfd.tree.entries import File, constant
from fakekfd.tree.sysfs import fail, failing, writable

PERFORMANCE_LEVEL = "power_dpm_force_performance_level"
GFX_MILLIVOLTS = 775
NORTHBRIDGE_MILLIVOLTS = 615

_IDLE_MHZ = 500


class Clock(NamedTuple):
    """In MHz. Real cards have levels in between."""

    lowest: int
    highest: int
    raised: bool

    @property
    def now(self) -> int:
        return self.highest if self.raised else self.lowest


def engine_clock(device: Device) -> Clock:
    return _clock(device, device.hardware.clock)


def memory_clock(device: Device) -> Clock:
    return _clock(device, device.hardware.vram_clock)


def _clock(device: Device, highest: int) -> Clock:
    forced = {"low": False, "high": True, "profile_peak": True}
    raised = forced.get(stored(device, PERFORMANCE_LEVEL, "auto"), device.sensors.busy_percent > 0)
    return Clock(min(_IDLE_MHZ, highest // 2), highest, raised)


def link_limit(state: State, device: Device) -> tuple[int, int]:
    """The PCIe generation and lanes that the whole path to the card allows."""
    ports = [state.ports[each] for each in device.above]
    generation = min([device.hardware.pcie_generation, *(port.generation for port in ports)])
    return generation, min([device.hardware.lanes, *(port.lanes for port in ports)])


def fan_pwm(device: Device) -> int:
    automatic = 255 * device.sensors.fan_percent // 100
    return int(stored(device, "pwm1", automatic)) if stored(device, "pwm1_enable", 2) == "1" else automatic


def fan_rpm(device: Device) -> int:
    if stored(device, "pwm1_enable", 2) == "1":
        return device.hardware.fan_rpm * fan_pwm(device) // 255
    return device.hardware.fan_rpm * device.sensors.fan_percent // 100


def measures_power(device: Device) -> bool:
    return not device.hardware.integrated or device.hardware.gc >= (9, 3)


def has_instant_power(state: State, device: Device) -> bool:
    return device.hardware.partitionable or (device.hardware.integrated and state.era.instant_power_file)


def has_gfx_voltage(device: Device) -> bool:
    return not device.hardware.partitionable and device.hardware.asic not in ("kaveri", "kabini", "mullins")


def has_northbridge(device: Device) -> bool:
    return device.hardware.integrated and not device.hardware.partitionable


def sensor(device: Device, reading: object, mode: int = 0o444) -> File:
    """amdgpu refuses to ask the card anything while it is in reset."""
    return failing(errno.EPERM, mode) if device.hung else constant(f"{reading}\n", mode=mode)


def stored(device: Device, name: str, default: object) -> str:
    return dict(device.settings).get(name, str(default))


def setting(device: Device, name: str, reading: object, parse: Callable[[str], object | None]) -> File:
    """A sensor that can be written. `parse` gives the value to store, or None for one that is invalid."""

    def store(text: str) -> Change:
        value = parse(text.strip())
        if value is None:
            fail(errno.EINVAL)
        return Change("store_setting", {"pci": str(device.pci), "name": name, "value": str(value)})

    if device.hung:
        return File(lambda: fail(errno.EPERM), mode=0o644, write=lambda _: fail(errno.EPERM))
    return writable(f"{reading}\n", store)


def number_up_to(highest: int) -> Callable[[str], int | None]:
    def parse(text: str) -> int | None:
        is_u32 = text.isascii() and text.isdigit() and len(text) <= 10
        return int(text) if is_u32 and int(text) <= highest else None

    return parse
