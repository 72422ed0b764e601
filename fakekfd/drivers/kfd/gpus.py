"""The GPUs of one KFD process: those it was allowed when it first opened /dev/kfd."""

import errno

from fakekfd.errors import os_error
from fakekfd.kernel.state import Device, GpuPart, State
from fakekfd.kernel.truth import readable
from fakekfd.live import Live


class Gpus:
    def __init__(self, live: Live) -> None:
        self._live = live
        state = live.state
        self.by_id = {
            node.gpu.gpu_id: node.gpu for node in state.nodes if node.gpu and readable(state, node.gpu)
        }
        self._at_open = state.devices
        self._resets = {
            gpu_id: _resets_begun(state.devices[gpu.card.pci]) for gpu_id, gpu in self.by_id.items()
        }

    def present(self, gpu_id: int) -> tuple[GpuPart, Device]:
        gpu = self.by_id.get(gpu_id)
        if gpu is None:
            raise os_error(errno.EINVAL)
        device = self._device_of(self._live.state, gpu)
        if device is None:
            raise os_error(errno.ENODEV)
        return gpu, device

    def newly_reset(self) -> list[int]:
        """The ids of the GPUs whose reset began since the last call."""
        state, found = self._live.state, []
        for gpu_id, gpu in self.by_id.items():
            device = self._device_of(state, gpu)
            if device and _resets_begun(device) > self._resets[gpu_id]:
                self._resets[gpu_id] = _resets_begun(device)
                found.append(gpu_id)
        return found

    def _device_of(self, state: State, gpu: GpuPart) -> Device | None:
        """None once the card was unbound or repartitioned, even if it came back with the same gpu_id."""
        device, before = state.devices.get(gpu.card.pci), self._at_open[gpu.card.pci]
        same = (
            device
            and device.driver
            and (device.bound_at, device.partition) == (before.bound_at, before.partition)
        )
        return device if same else None


def _resets_begun(device: Device) -> int:
    return device.resets + device.hung
