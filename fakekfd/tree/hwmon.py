"""A card's sensors, and /sys/class/hwmon."""

from fakekfd.kernel.state import Device, State
from fakekfd.tree import readings
from fakekfd.tree.entries import Children, Directory, File, link
from fakekfd.tree.readings import number_up_to, sensor, setting, stored
from fakekfd.tree.sysfs import core_entries, links_to, pci_path

_CLASS = "/sys/class/hwmon"
_CRITICAL_DEGREES = {"edge": 100, "junction": 110, "mem": 100}
_VAN_GOGH = (10, 3, 1)
_MANUAL, _AUTOMATIC = 1, 2  # pwm1_enable


def hwmon_path(device: Device) -> str:
    return f"{pci_path(device)}/hwmon/hwmon{device.hwmon}"


def hwmon_class(state: State) -> Children:
    return links_to(
        _CLASS, (hwmon_path(device) for device in state.devices.values() if device.hwmon is not None)
    )


def hwmon_folder(state: State, device: Device) -> Directory:
    return Directory(
        lambda: {
            **core_entries(hwmon_path(device), _CLASS, {}),
            "device": link(hwmon_path(device), pci_path(device)),
            "name": "amdgpu\n",
            **_temperatures(state, device),
            **_power(state, device),
            **_voltages(device),
            **(_fan(device) if device.hardware.fan_rpm else {}),
            **(_clocks(device) if state.era.memory_info_files else {}),
        }
    )


def _temperatures(state: State, device: Device) -> Children:
    hardware = device.hardware
    has_three = (
        hardware.gfx_version >= (9,) and not readings.has_northbridge(device) and state.era.memory_info_files
    )
    entries: dict[str, File | str] = {}
    for number, (label, critical) in enumerate(_CRITICAL_DEGREES.items(), 1):
        # MI300 has no edge sensor.
        if number > 1 if hardware.partitionable else number == 1 or has_three:
            entries[f"temp{number}_input"] = sensor(device, device.sensors.temperature * 1000)
            entries[f"temp{number}_label"] = f"{label}\n"
            if not readings.has_northbridge(device):
                entries[f"temp{number}_crit"] = f"{critical * 1000}\n"
                entries[f"temp{number}_crit_hyst"] = "-273150\n"
            if has_three:
                entries[f"temp{number}_emergency"] = f"{(critical + 5) * 1000}\n"
    return entries


def _power(state: State, device: Device) -> Children:
    hardware = device.hardware
    if not readings.measures_power(device):
        return {}
    drawn = sensor(device, device.sensors.power * 1_000_000)
    is_van_gogh = hardware.gc == _VAN_GOGH
    entries = {
        "power1_label": "slowPPT\n" if is_van_gogh else "PPT\n",
        "power1_average": None if hardware.partitionable else drawn,
        "power1_input": drawn if readings.has_instant_power(state, device) else None,
    }
    if is_van_gogh:
        return {
            **entries,
            **_cap(device, 1),
            **_cap(device, 2),
            "power2_average": drawn,
            "power2_label": "fastPPT\n",
        }
    return entries if readings.has_northbridge(device) else {**entries, **_cap(device, 1)}


def _cap(device: Device, number: int) -> Children:
    name, highest = f"power{number}_cap", device.hardware.power_cap * 1_000_000
    current = int(stored(device, name, highest))

    def whole_watts(text: str) -> int | None:
        asked = number_up_to(highest + 999_999)(text)
        return None if asked is None else asked - asked % 1_000_000 or current  # 0 changes nothing

    return {
        name: setting(device, name, current, whole_watts),
        f"{name}_default": sensor(device, highest),
        f"{name}_max": sensor(device, highest),
        f"{name}_min": "0\n",
    }


def _voltages(device: Device) -> Children:
    entries: dict[str, File | str] = {}
    if readings.has_gfx_voltage(device):
        entries |= {"in0_input": sensor(device, readings.GFX_MILLIVOLTS), "in0_label": "vddgfx\n"}
    if readings.has_northbridge(device):
        entries |= {"in1_input": sensor(device, readings.NORTHBRIDGE_MILLIVOLTS), "in1_label": "vddnb\n"}
    return entries


def _fan(device: Device) -> Children:
    mode = int(stored(device, "pwm1_enable", _AUTOMATIC))
    has_modes = device.hardware.gc < (12,)
    duty = number_up_to(255) if mode == _MANUAL else lambda text: None
    return {
        "fan1_enable": sensor(device, int(mode != _AUTOMATIC), mode=0o644) if has_modes else None,
        "fan1_input": sensor(device, readings.fan_rpm(device)),
        "fan1_max": f"{device.hardware.fan_rpm}\n",
        "fan1_min": "0\n",
        "fan1_target": sensor(device, readings.fan_rpm(device), mode=0o644),
        "pwm1": setting(device, "pwm1", readings.fan_pwm(device), duty),
        "pwm1_enable": setting(device, "pwm1_enable", mode, number_up_to(_AUTOMATIC)) if has_modes else None,
        "pwm1_max": "255\n",
        "pwm1_min": "0\n",
    }


def _clocks(device: Device) -> Children:
    clocks = {"sclk": readings.engine_clock(device)}
    if not readings.has_northbridge(device):
        clocks["mclk"] = readings.memory_clock(device)
    entries: dict[str, File | str] = {}
    for number, (label, clock) in enumerate(clocks.items(), 1):
        entries[f"freq{number}_input"] = sensor(device, clock.now * 1_000_000)
        entries[f"freq{number}_label"] = f"{label}\n"
    return entries
