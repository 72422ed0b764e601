"""What DRM keeps for one open of a card or render node."""

import errno
from typing import NamedTuple

from fakekfd.errors import os_error
from fakekfd.kernel.state import Device, State
from fakekfd.tree.entries import DeviceNode
from fakekfd.vfs.files import Caller


class DrmClient:
    def __init__(self, state: State, node: DeviceNode) -> None:
        device, self.partition = _owner(state, node)
        self.driver = device.driver or ""
        self.is_render = node.kind == "render"
        self.number = 0  # in State.clients, if amdgpu drives the card
        self.bus_id = b""  # set by SET_VERSION
        self.resets_at_creation: dict[int, int] = {}  # by amdgpu context
        self.resets_at_last_query: dict[int, int] = {}
        self._pci, self._bound_at = device.pci, device.bound_at

    def device(self, state: State) -> Device:
        device = state.devices.get(self._pci)
        # A card that came back, or was bound again, is another DRM device.
        if device is None or device.driver is None or device.bound_at != self._bound_at:
            raise os_error(errno.ENODEV)
        return device


class DrmCall(NamedTuple):
    """What a DRM handler is given."""

    client: DrmClient
    caller: Caller
    state: State
    device: Device


def _owner(state: State, node: DeviceNode) -> tuple[Device, int | None]:
    """The card behind a node and, for a render node, which of its partitions that is."""
    for device in state.devices.values():
        for partition, minors in enumerate(device.all_minors):
            if node.minor == (minors.render if node.kind == "render" else minors.card):
                return device, partition if node.kind == "render" else None
    raise os_error(errno.ENODEV)
