"""KFD's memory calls. Buffers are only accounted for; mapping one maps the device's sparse backing file."""

import errno
import struct
from collections import Counter
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from fakekfd.drivers.drm.client import DrmClient
from fakekfd.drivers.kfd.gpus import Gpus
from fakekfd.drivers.refusals import NotEmulated
from fakekfd.errors import os_error
from fakekfd.kernel.processes import vram_in_use
from fakekfd.tree.entries import PAGE
from fakekfd.uapi import kfd
from fakekfd.vfs.files import Caller, OpenFile

DEVICE_BYTES = 1 << 43  # the size of the sparse file that each open of a device maps

_FIRST_OFFSET = 1 << 32  # DRM's too
_KINDS = 0x1F  # VRAM, GTT, USERPTR, DOORBELL and MMIO_REMAP
_VRAM_GRANULE = 2 << 20
_MAX_KMALLOC = 4 << 20


class _Buffer(NamedTuple):
    vram: int
    mapped_on: set[int]


class Buffers:
    def __init__(self, caller: Caller, gpus: Gpus) -> None:
        self._caller, self._gpus = caller, gpus
        self._vms: dict[int, OpenFile] = {}
        self._buffers: dict[int, _Buffer] = {}
        self._numbers = count()
        self._slack: Counter[int] = Counter()  # by gpu_id: what KFD's limit counts beyond the buffers' pages
        self._next_offset = _FIRST_OFFSET
        self.event_page = 0  # the handle of the buffer that signal events live in

    def __contains__(self, handle: int) -> bool:
        return handle in self._buffers

    def reserve_offset(self, size: int) -> int:
        """Offsets are not reused until the file's end is reached, so that new buffers read as zeros."""
        if self._next_offset + size > DEVICE_BYTES:
            self._next_offset = _FIRST_OFFSET
        offset, self._next_offset = self._next_offset, self._next_offset + _round_up(size, PAGE)
        return offset

    def acquire_vm(self, args: kfd.AcquireVmArgs) -> None:
        file = self._caller.file_at(args.drm_fd)
        self._gpus.present(args.gpu_id)
        client = getattr(file, "client", None)
        if not (file and isinstance(client, DrmClient) and client.driver == "amdgpu"):
            raise os_error(errno.EINVAL)
        if self._vms.setdefault(args.gpu_id, file) is not file:
            raise os_error(errno.EBUSY)

    def allocate(self, args: kfd.AllocMemoryOfGpuArgs) -> None:
        gpu, device = self._gpus.present(args.gpu_id)
        flags, size = args.flags, args.size
        in_vram = flags & kfd.ALLOC_MEM_FLAGS_VRAM
        visible = gpu.large_bar or gpu.hardware.integrated
        if not size or not flags & _KINDS or (in_vram and flags & kfd.ALLOC_MEM_FLAGS_PUBLIC and not visible):
            raise os_error(errno.EINVAL)
        self._require_vm(args.gpu_id)
        if flags & kfd.ALLOC_MEM_FLAGS_USERPTR and not args.mmap_offset:
            raise os_error(errno.EINVAL)
        if flags & kfd.ALLOC_MEM_FLAGS_MMIO_REMAP:
            if size != PAGE:
                raise os_error(errno.EINVAL)
            if gpu.hardware.gfx_version[0] < 9 or device.card.slot.virtual_function:
                raise os_error(errno.ENOMEM)  # these have no page of remapped registers
        system_memory = sum(node.memory for node in self._caller.live.state.numa)
        if size > (self._available(args.gpu_id) if in_vram else system_memory):
            raise os_error(errno.ENOMEM)
        args.handle = args.gpu_id << 32 | next(self._numbers)
        args.mmap_offset = self.reserve_offset(size)
        buffer = self._buffers[args.handle] = _Buffer(_round_up(size, PAGE) if in_vram else 0, set())
        self._account(args.gpu_id, buffer, 1)

    def free(self, args: kfd.FreeMemoryOfGpuArgs) -> None:
        buffer = self._buffers.get(args.handle)
        if buffer is None:
            raise os_error(errno.EINVAL)
        if args.handle == self.event_page:
            raise os_error(errno.EPERM)
        if buffer.mapped_on:
            raise os_error(errno.EBUSY)
        self._account(args.handle >> 32, self._buffers.pop(args.handle), -1)

    def map(self, args: kfd.MapMemoryToGpuArgs) -> None:
        for buffer, gpu_id in self._remaining_targets(args):
            self._gpus.present(gpu_id)
            self._require_vm(gpu_id)
            buffer.mapped_on.add(gpu_id)

    def unmap(self, args: kfd.MapMemoryToGpuArgs) -> None:
        for buffer, gpu_id in self._remaining_targets(args):
            buffer.mapped_on.discard(gpu_id)

    def report_available(self, args: kfd.GetAvailableMemoryArgs) -> None:
        args.available = self._available(args.gpu_id)

    def shared_virtual_memory(self, args: kfd.SvmArgs) -> None:
        """Setting attributes only guides migration, so it succeeds and is forgotten."""
        if not args.start_addr or not args.size or (args.start_addr | args.size) % PAGE:
            raise os_error(errno.EINVAL)
        if args.op != kfd.SVM_OP_SET_ATTR:
            raise NotEmulated

    def _account(self, gpu_id: int, buffer: _Buffer, sign: int) -> None:
        if buffer.vram:
            self._slack[gpu_id] += sign * (-buffer.vram % _VRAM_GRANULE)
            self._caller.live.change(
                "use_vram", pid=self._caller.pid, gpu_id=gpu_id, added=sign * buffer.vram
            )

    def _require_vm(self, gpu_id: int) -> None:
        if gpu_id not in self._vms:
            raise os_error(errno.ENODEV)

    def _available(self, gpu_id: int) -> int:
        gpu, device = self._gpus.present(gpu_id)
        state = self._caller.live.state
        all_vram = sum(node.gpu.vram for node in state.nodes if node.gpu)
        page_tables = max(all_vram >> 14, 8 << 20)
        free = gpu.vram - page_tables - vram_in_use(state, device, gpu) - self._slack[gpu_id]
        return max(0, free - free % _VRAM_GRANULE)

    def _remaining_targets(self, args: kfd.MapMemoryToGpuArgs) -> Iterator[tuple[_Buffer, int]]:
        """The GPUs still to do. `n_success` keeps count, so that a caller can resume after a failure."""
        if not args.n_devices or args.n_success > args.n_devices:
            raise os_error(errno.EINVAL)
        if 4 * args.n_devices > _MAX_KMALLOC:
            raise os_error(errno.ENOMEM)
        packed = self._caller.memory.read(args.device_ids_array_ptr, 4 * args.n_devices)
        if args.handle >> 32 not in self._gpus.by_id:
            raise os_error(errno.EINVAL)
        if args.handle not in self._buffers:
            raise os_error(errno.ENOMEM)
        for gpu_id in struct.unpack(f"{args.n_devices}I", packed)[args.n_success :]:
            if gpu_id not in self._gpus.by_id:
                raise os_error(errno.EINVAL)
            yield self._buffers[args.handle], gpu_id
            args.n_success += 1


def _round_up(size: int, granule: int) -> int:
    return size + -size % granule
