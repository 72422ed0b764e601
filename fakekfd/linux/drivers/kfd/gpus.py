"""The GPUs of one KFD process: those it was allowed when it first opened /dev/kfd."""

import errno

from fakekfd.errors import os_error
from fakekfd.linux.live import Live
from fakekfd.linux.model.state import Device, GpuPart, State
from fakekfd.linux.model.truth import readable


class Gpus:
    def __init__(self, live: Live) -> None:
        self._live = live
        state = live.state
        self.by_id = {
            node.gpu.gpu_id: node.gpu for node in state.nodes if node.gpu and readable(state, node.gpu)
        }
        self._at_open = state.devices
        self._stopped: dict[int, str] = {}
        self._checked = state.devices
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
        if not any(map(_resets_begun, state.devices.values())):  # there are fewer cards than partitions
            return []
        for gpu_id, gpu in self.by_id.items():
            device = self._device_of(state, gpu)
            if device and _resets_begun(device) > self._resets[gpu_id]:
                self._resets[gpu_id] = _resets_begun(device)
                found.append(gpu_id)
        return found

    def stopped(self) -> dict[int, str]:
        """Why each GPU that no longer runs this process's queues does not.

        The reset of any GPU evicts all queues of all processes, and nothing restores them.
        """
        state = self._live.state
        if state.devices is not self._checked:
            self._checked = state.devices
            reset = [
                pci
                for pci, device in state.devices.items()
                if _resets_begun(device) > (self._at_open[pci].resets if pci in self._at_open else 0)
            ]
            for gpu_id, gpu in self.by_id.items():
                if self._device_of(state, gpu) is None:
                    self._stopped.setdefault(gpu_id, "the GPU is gone")
                elif reset:
                    self._stopped.setdefault(gpu_id, f"the reset of {reset[0]} stopped this process's queues")
        return self._stopped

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
