"""amdgpu's own DRM calls: the INFO queries, and contexts, through which programs learn of a reset."""

import errno
import struct
import time
from collections.abc import Callable
from itertools import count

from fakekfd.drivers import versions
from fakekfd.drivers.clocks import gpu_clock
from fakekfd.drivers.drm.client import DrmCall
from fakekfd.drivers.drm.device_info import device_info
from fakekfd.drivers.drm.sensors import read_sensor
from fakekfd.drivers.refusals import NotEmulated, WouldExecute
from fakekfd.errors import os_error
from fakekfd.kernel import memory
from fakekfd.kernel.state import Device, State
from fakekfd.kernel.usage import card_usage
from fakekfd.uapi import drm
from fakekfd.vfs.files import Memory

LAST_CALL = drm.COMMAND_BASE + 0x18
WITH_SUBQUERY = (
    drm.INFO_HW_IP_INFO,
    drm.INFO_HW_IP_COUNT,
    drm.INFO_FW_VERSION,
    drm.INFO_VBIOS,
    drm.INFO_SENSOR,
)

_PAGE_TABLE_VRAM = 8 << 20
_MAX_REGISTERS = 128
_u32, _u64 = struct.Struct("I").pack, struct.Struct("Q").pack


class Queries:
    """A partition's render node answers for the whole card, except when asked to count engines."""

    def __init__(self, state: State, device: Device, partition: int | None) -> None:
        self._state, self._device, self._partition = state, device, partition
        self._hardware = device.hardware
        self._minor = versions.amdgpu_minor(state.era)

    def answer(self, info: drm.Info, caller: Memory) -> None:
        known = info.query in drm.QUERIES.values() and self._minor >= versions.QUERY_SINCE.get(info.query, 0)
        if not (known and info.return_size and info.return_pointer):
            raise os_error(errno.EINVAL)
        first, second = info.arguments[:2]
        answers: dict[int, Callable[[], bytes]] = {
            drm.INFO_ACCEL_WORKING: lambda: _u32(1),
            drm.INFO_DEV_INFO: lambda: device_info(self._state, self._device),
            drm.INFO_READ_MMR_REG: lambda: _registers(second),
            drm.INFO_HW_IP_INFO: lambda: self._engine(first, second),
            drm.INFO_HW_IP_COUNT: lambda: _u32(self._engine_count(first)),
            drm.INFO_TIMESTAMP: lambda: _u64(gpu_clock(self._hardware, time.monotonic_ns())),
            drm.INFO_FW_VERSION: lambda: self._firmware(first, second),
            drm.INFO_VBIOS: lambda: self._vbios(first),
            drm.INFO_SENSOR: lambda: _u32(read_sensor(self._state, self._device, first)),
            drm.INFO_MEMORY: lambda: bytes(self._heaps()),
            drm.INFO_VRAM_GTT: self._usable_sizes,
            drm.INFO_VRAM_USAGE: lambda: _u64(self._heaps().vram.heap_usage),
            drm.INFO_VIS_VRAM_USAGE: lambda: _u64(self._heaps().cpu_accessible_vram.heap_usage),
            drm.INFO_GTT_USAGE: lambda: _u64(self._heaps().gtt.heap_usage),
            drm.INFO_VRAM_LOST_COUNTER: lambda: _u32(0 if self._hardware.integrated else self._device.resets),
            drm.INFO_NUM_BYTES_MOVED: lambda: _u64(0),
            drm.INFO_NUM_EVICTIONS: lambda: _u64(0),
            drm.INFO_NUM_VRAM_CPU_PAGE_FAULTS: lambda: _u64(0),
        }
        if info.query not in answers:
            raise NotEmulated
        if data := answers[info.query]()[: info.return_size]:
            caller.write(info.return_pointer, data)

    def _heaps(self) -> drm.MemoryInfo:
        state, device = self._state, self._device
        vram, visible = memory.vram_size(state, device), memory.visible_vram(state, device)
        gtt, used = memory.gtt_size(state, device), card_usage(state, device)
        usable = max(0, vram - _PAGE_TABLE_VRAM)
        return drm.MemoryInfo(
            _heap(vram, usable, used.vram),
            _heap(visible, min(visible, usable), used.visible),
            _heap(gtt, gtt, used.gtt),
        )

    def _usable_sizes(self) -> bytes:
        heaps = self._heaps()
        each = heaps.vram, heaps.cpu_accessible_vram, heaps.gtt
        return bytes(drm.InfoVramGtt(*(heap.usable_heap_size for heap in each)))

    def _engine(self, kind: int, instance: int) -> bytes:
        hardware = self._hardware
        if instance:
            raise os_error(errno.EINVAL)
        if kind not in (drm.HW_IP_GFX, drm.HW_IP_COMPUTE):
            raise NotEmulated
        major, minor, revision = (*(hardware.gc or hardware.gfx_version[:1]), 0, 0)[:3]
        has_graphics = not (9, 4, 1) <= hardware.gc < (10,)
        engine = drm.InfoHwIp(major, minor, ib_start_alignment=32, ib_size_alignment=32)
        engine.available_rings = 0b1111 if kind == drm.HW_IP_COMPUTE else has_graphics
        if hardware.gc and self._minor >= 48:
            engine.ip_discovery_version = major << 16 | minor << 8 | revision
        return bytes(engine)

    def _engine_count(self, kind: int) -> int:
        if kind not in (drm.HW_IP_GFX, drm.HW_IP_COMPUTE, drm.HW_IP_DMA):
            raise NotEmulated
        hardware = self._hardware
        parts = [node.gpu for node in self._state.nodes if node.gpu and node.gpu.card.pci == self._device.pci]
        by_partition = hardware.partitionable and parts and self._partition is not None
        if kind == drm.HW_IP_DMA:
            engines = hardware.sdma_engines + hardware.xgmi_sdma_engines
            return engines // parts[0].partitions if by_partition else engines
        return parts[0].xccs if by_partition else 1

    def _firmware(self, kind: int, instance: int) -> bytes:
        if instance:
            raise os_error(errno.EINVAL)
        known = {drm.FW_GFX_MEC: self._hardware.mec_firmware, drm.FW_SDMA: self._hardware.sdma_firmware}
        if kind not in known:
            raise NotEmulated
        return bytes(drm.InfoFirmware(ver=known[kind]))

    def _vbios(self, part: int) -> bytes:
        if part != drm.VBIOS_INFO:
            raise NotEmulated
        if self._minor < 42:
            raise os_error(errno.EINVAL)
        return bytes(drm.InfoVbios(vbios_pn=self._hardware.vbios_version.encode()[:63]))


def _heap(total: int, usable: int, used: int) -> drm.HeapInfo:
    return drm.HeapInfo(total, usable, used, usable * 3 // 4)


def _registers(wanted: int) -> bytes:
    if wanted > _MAX_REGISTERS:
        raise os_error(errno.EINVAL)
    return bytes(4 * wanted)


def info(call: DrmCall, args: drm.Info) -> None:
    Queries(call.state, call.device, call.client.partition).answer(args, call.caller.memory)


def submit(call: DrmCall, args: object) -> None:
    raise WouldExecute


def context(call: DrmCall, args: drm.Ctx) -> None:
    client, _, state, device = call
    operation, context = args.asked.op, args.asked.ctx_id
    resets = device.resets + device.hung  # amdgpu counts a reset when it begins
    if operation == drm.CTX_OP_ALLOC_CTX:
        context = args.new_ctx_id = next(each for each in count(1) if each not in client.resets_at_creation)
        client.resets_at_creation[context] = client.resets_at_last_query[context] = resets
    elif context not in client.resets_at_creation:
        raise os_error(errno.EINVAL)
    elif operation == drm.CTX_OP_FREE_CTX:
        del client.resets_at_creation[context], client.resets_at_last_query[context]
    elif operation == drm.CTX_OP_QUERY_STATE:
        news = resets != client.resets_at_last_query[context]
        client.resets_at_last_query[context] = resets
        args.state = drm.CtxState(reset_status=drm.CTX_UNKNOWN_RESET if news else 0)
    elif operation == drm.CTX_OP_QUERY_STATE2:
        args.state = drm.CtxState(flags=_reset_flags(state, device, client.resets_at_creation[context]))
    else:
        raise NotEmulated


def _reset_flags(state: State, device: Device, resets_at_creation: int) -> int:
    flags = 0
    if device.resets + device.hung > resets_at_creation:
        flags |= drm.CTX_QUERY2_FLAGS_RESET
    if device.resets > resets_at_creation and not device.hardware.integrated:
        flags |= drm.CTX_QUERY2_FLAGS_VRAMLOST
    if device.hung and versions.amdgpu_minor(state.era) >= 54:
        flags |= drm.CTX_QUERY2_FLAGS_RESET_IN_PROGRESS
    return flags
