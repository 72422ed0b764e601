"""The queries about a card: amdgpu_info_ioctl in amdgpu_kms.c."""

import errno
import struct
import time
from collections.abc import Callable

from fakekfd.errors import os_error
from fakekfd.linux.drivers import versions
from fakekfd.linux.drivers.clocks import gpu_clock
from fakekfd.linux.drivers.drm import hw_ip
from fakekfd.linux.drivers.drm.address_space import ADDRESS_MASK
from fakekfd.linux.drivers.drm.client import DrmCall
from fakekfd.linux.drivers.drm.device_info import device_info
from fakekfd.linux.drivers.drm.firmware import firmware_version
from fakekfd.linux.drivers.drm.gem import PAGE_TABLE_VRAM
from fakekfd.linux.drivers.drm.pipeline import pipeline
from fakekfd.linux.drivers.drm.video import video_capabilities
from fakekfd.linux.drivers.refusals import NotEmulated
from fakekfd.linux.drivers.versions import Interface, offers
from fakekfd.linux.fs.entries import PAGE
from fakekfd.linux.model import readings
from fakekfd.linux.model.amdgpu import memory, ras, vbios
from fakekfd.linux.model.amdgpu.smu import INPUT
from fakekfd.linux.model.state import Device, State
from fakekfd.linux.model.usage import card_usage
from fakekfd.uapi import drm

_MOST_REGISTERS = 128
_GRBM_STATUS, _GB_ADDR_CONFIG = 0x2004, 0x263E
_IDLE = 0x3028
_COMPUTING = 1 << 31 | 1 << 29 | 1 << 22 | 1 << 14  # GUI_ACTIVE, CP_BUSY, SPI_BUSY and TA_BUSY
WITH_SUBQUERY = (
    drm.INFO_HW_IP_INFO,
    drm.INFO_HW_IP_COUNT,
    drm.INFO_FW_VERSION,
    drm.INFO_VBIOS,
    drm.INFO_SENSOR,
)

_USER_QUEUES_SINCE = 64  # amdgpu's minor version
# The sizes and alignments of what a user queue's firmware needs, as gfx11 and gfx12 both have them
_USER_QUEUE_AREAS = {
    drm.HW_IP_GFX: (73728, 256, 484, 256),
    drm.HW_IP_COMPUTE: (2048, 256, 0, 0),
    drm.HW_IP_DMA: (32, 4, 0, 0),
}
_NOT_VALID, _WRITE_DENIED = 1 << 4, 1 << 18 | 4 << 4  # PERMISSION_FAULTS, and RW

_u32, _u64 = struct.Struct("I").pack, struct.Struct("Q").pack


class Queries:
    """A partition's render node answers for the whole card, except when asked to count engines."""

    def __init__(self, call: DrmCall) -> None:
        self._call, self._state, self._device = call, call.state, call.device
        self._hardware, self._era = call.device.hardware, call.state.era

    def answer(self, info: drm.Info) -> None:
        since = versions.QUERY_SINCE.get(info.query, 0)
        known = info.query in drm.QUERIES.values() and versions.amdgpu_minor(self._era) >= since
        if not (known and info.return_size and info.return_pointer):
            raise os_error(errno.EINVAL)
        first, second, third = info.arguments[:3]
        partition = self._call.client.partition
        answers: dict[int, Callable[[], bytes]] = {
            drm.INFO_ACCEL_WORKING: lambda: _u32(1),
            drm.INFO_DEV_INFO: lambda: device_info(self._state, self._device),
            drm.INFO_READ_MMR_REG: lambda: _read_registers(self._call, first, second),
            drm.INFO_HW_IP_INFO: lambda: hw_ip.describe(self._era, self._hardware, first, second),
            drm.INFO_HW_IP_COUNT: lambda: _u32(hw_ip.count(self._state, self._device, partition, first)),
            drm.INFO_TIMESTAMP: lambda: _u64(gpu_clock(self._hardware, time.monotonic_ns())),
            drm.INFO_FW_VERSION: lambda: firmware_version(self._hardware, first, second, third),
            drm.INFO_VIDEO_CAPS: lambda: video_capabilities(self._hardware, first),
            drm.INFO_MAX_IBS: lambda: b"".join(
                _u32(hw_ip.most_buffers(kind)) for kind in range(drm.HW_IP_VPE + 1)
            ),
            drm.INFO_GPUVM_FAULT: self._last_fault,
            drm.INFO_UQ_FW_AREAS: lambda: self._user_queue_areas(first),
            drm.INFO_GDS_CONFIG: self._data_share,
            drm.INFO_VBIOS: lambda: self._vbios(first),
            drm.INFO_SENSOR: lambda: _u32(_read_sensor(self._state, self._device, first)),
            drm.INFO_MEMORY: lambda: bytes(self._heaps()),
            drm.INFO_VRAM_GTT: self._usable_sizes,
            drm.INFO_VRAM_USAGE: lambda: _u64(self._heaps().vram.heap_usage),
            drm.INFO_VIS_VRAM_USAGE: lambda: _u64(self._heaps().cpu_accessible_vram.heap_usage),
            drm.INFO_GTT_USAGE: lambda: _u64(self._heaps().gtt.heap_usage),
            drm.INFO_VRAM_LOST_COUNTER: lambda: _u32(0 if self._hardware.integrated else self._device.resets),
            drm.INFO_RAS_ENABLED_FEATURES: self._ras_features,
            drm.INFO_NUM_BYTES_MOVED: lambda: _u64(0),
            drm.INFO_NUM_EVICTIONS: lambda: _u64(0),
            drm.INFO_NUM_VRAM_CPU_PAGE_FAULTS: lambda: _u64(0),
        }
        if info.query not in answers:
            raise NotEmulated
        if data := answers[info.query]()[: info.return_size]:
            self._call.caller.memory.write(info.return_pointer, data)

    def _last_fault(self) -> bytes:
        """Its page, and the status register's bits for an invalid page or a forbidden write."""
        fault = self._call.client.scheduler.fault
        if fault is None:
            return bytes(drm.InfoGpuvmFault())
        status = _WRITE_DENIED if fault.read_only else _NOT_VALID
        return bytes(drm.InfoGpuvmFault(fault.address & ADDRESS_MASK & -PAGE, status))

    def _user_queue_areas(self, kind: int) -> bytes:
        if versions.amdgpu_minor(self._era) < _USER_QUEUES_SINCE or kind not in _USER_QUEUE_AREAS:
            raise os_error(errno.EINVAL)
        if self._hardware.gfx_version[0] < 11:
            raise os_error(errno.EOPNOTSUPP)
        return struct.pack("4I", *_USER_QUEUE_AREAS[kind])

    def _heaps(self) -> drm.MemoryInfo:
        state, device = self._state, self._device
        vram, visible = memory.vram_size(state, device), memory.visible_vram(state, device)
        gtt, used = memory.gtt_size(state, device), card_usage(state, device)
        usable = max(0, vram - PAGE_TABLE_VRAM)
        return drm.MemoryInfo(
            _heap(vram, usable, used.vram),
            _heap(visible, min(visible, usable), used.visible),
            _heap(gtt, gtt, used.gtt),
        )

    def _usable_sizes(self) -> bytes:
        heaps = self._heaps()
        each = heaps.vram, heaps.cpu_accessible_vram, heaps.gtt
        return bytes(drm.InfoVramGtt(*(heap.usable_heap_size for heap in each)))

    def _data_share(self) -> bytes:
        """The sizes of GDS, GWS and OA, in the places that the driver still fills."""
        major, gc = self._hardware.gfx_version[0], self._hardware.gc
        if major in (6, 12):
            return bytes(32)
        small = major == 11 or gc in ((9, 1, 0), (9, 2, 2), (9, 4, 1))
        size = 0 if self._hardware.cdna >= 2 else 0x1000 if small else 0x10000
        return struct.pack("8I", 0, size, size, 0, 64, 0, 16, 0)

    def _ras_features(self) -> bytes:
        """Those in use, then those supported. With none, amdgpu_ras_init spares only Vega 20."""
        if supported := sum(ras.enabled_blocks(self._hardware).values()):
            return _u32(supported) * 2
        if self._hardware.asic != "vega20":
            raise os_error(errno.EINVAL)
        return _u64(ras.BLOCK_BITS["gfx"])

    def _vbios(self, part: int) -> bytes:
        if part != drm.VBIOS_INFO:
            raise NotEmulated
        if not offers(self._era, Interface.VBIOS_INFO):
            raise os_error(errno.EINVAL)
        name, part_number = (
            each.encode()[:63] for each in (self._hardware.name, self._hardware.vbios_version)
        )
        return bytes(drm.InfoVbios(name, part_number, 0, 0, vbios.VERSION.encode(), vbios.DATE.encode()))


def _heap(total: int, usable: int, used: int) -> drm.HeapInfo:
    return drm.HeapInfo(total, usable, used, usable * 3 // 4)


def info(call: DrmCall, args: drm.Info) -> None:
    Queries(call).answer(args)


def _read_registers(call: DrmCall, first: int, count: int) -> bytes:
    if count > _MOST_REGISTERS:
        raise os_error(errno.EINVAL)
    return struct.pack(f"{count}I", *(_read_register(call, offset) for offset in range(first, first + count)))


def _read_register(call: DrmCall, offset: int) -> int:
    """Registers other than these two read as zero."""
    if offset == _GB_ADDR_CONFIG:
        return pipeline(call.device.hardware).address_config
    if offset != _GRBM_STATUS:
        return 0
    # Monitors sample it. It is busy in just the share of reads that the load says.
    load = readings.busy_percent(call.state, call.device)
    is_busy, call.client.busy_samples = divmod(call.client.busy_samples + load, 100)
    return _IDLE | _COMPUTING * is_busy


def _read_sensor(state: State, device: Device, sensor: int) -> int:
    if device.hung or device.hwmon is None:
        raise os_error(errno.ENOENT)  # power management is off, as it is while a reset is under way
    power_sensors, has_peaks = readings.power_sensors(state, device), offers(state.era, Interface.PEAK_CLOCKS)
    has_input_power = offers(state.era, Interface.INPUT_POWER) and INPUT in power_sensors
    engine, memory = (readings.clock(state, device, name) for name in ("sclk", "mclk"))
    watts, edge = int(readings.watts(device)), round(readings.temperatures(device).edge * 1000)
    values = {
        drm.SENSOR_GFX_SCLK: engine.now,
        drm.SENSOR_GFX_MCLK: memory.now,
        drm.SENSOR_GPU_TEMP: None if device.hardware.partitionable else edge,  # MI300 has no such sensor
        drm.SENSOR_GPU_LOAD: readings.busy_percent(state, device),
        drm.SENSOR_GPU_AVG_POWER: watts if power_sensors else None,  # it falls back on the other sensor
        drm.SENSOR_GPU_INPUT_POWER: watts if has_input_power else None,
        drm.SENSOR_VDDGFX: readings.GFX_MILLIVOLTS if readings.has_gfx_voltage(device) else None,
        drm.SENSOR_VDDNB: readings.NORTHBRIDGE_MILLIVOLTS if readings.has_northbridge(device) else None,
        drm.SENSOR_PEAK_PSTATE_GFX_SCLK: engine.levels[-1] if has_peaks else None,
        drm.SENSOR_PEAK_PSTATE_GFX_MCLK: memory.levels[-1] if has_peaks else None,
    }
    if sensor not in values:
        raise NotEmulated
    value = values[sensor]
    if value is None:
        raise os_error(errno.EINVAL)
    return value & 0xFFFFFFFF
