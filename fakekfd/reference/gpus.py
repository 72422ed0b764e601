"""From KFD's nodes to GPUs, each tied to its PCI device."""

import os
import re
from typing import NamedTuple

from fakekfd.reference import chips
from fakekfd.reference.files import Files
from fakekfd.reference.names import Names, NameTable
from fakekfd.reference.topology import Node, read_nodes

PCI_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")


class Gpu(NamedTuple):
    """The fields of `Machine.gpus`. One that the files do not give is None."""

    node: int
    gpu_id: int | None = None
    pci: str | None = None
    device_id: int | None = None
    gfx: str | None = None
    name: str | None = None
    compute_units: int | None = None
    vram_bytes: int | None = None
    render_minor: int | None = None
    unique_id: int | None = None
    numa_node: int | None = None
    integrated: bool | None = None
    partition: int | None = None


def find_gpus(root: str | os.PathLike[str] = "/", *, names: NameTable | None = None) -> list[Gpu]:
    """The GPUs that KFD shows under `root`, in node order. No device is opened and no variable is read.

    `names` adds marketing names by (device id, PCI revision).
    """
    files = Files(root)
    nodes = read_nodes(files)
    return granted(files, nodes, describe(files, nodes, Names(files, names)))


def granted(files: Files, nodes: list[Node], gpus: list[Gpu]) -> list[Gpu]:
    """Before Linux 5.5 a container can read every node, and only /dev/dri tells which GPUs are its own."""
    # That release gave nodes their names, and the next one this key.
    unguarded = {
        node.number
        for node in nodes
        if node.has_gpu and "num_cp_queues" not in node.values and not files.word(f"{node.path}/name")
    }
    if not unguarded or not files.has_devices:
        return gpus
    return [gpu for gpu in gpus if gpu.node not in unguarded or not _withheld(files, gpu)]


def _withheld(files: Files, gpu: Gpu) -> bool:
    def usable(path: str) -> bool:  # in a rendered machine, mode 0 stands for a refusal
        return os.access(path, os.R_OK) and bool(os.stat(path).st_mode & 0o444)

    path = f"{files.root}/dev/dri/renderD{gpu.render_minor}"
    if gpu.render_minor is None or usable(path):
        return False
    return not os.path.lexists(path) or usable(f"{files.root}/dev/kfd")


def describe(files: Files, nodes: list[Node], names: Names) -> list[Gpu]:
    """One record for each node that has a GPU."""
    revisions: dict[str | None, int | None] = {None: None}
    gpus = []
    nodes = [node for node in nodes if node.has_gpu]
    for node, (pci, partition) in zip(nodes, _places(files, nodes), strict=True):
        device_id = node.values.get("device_id")
        if pci not in revisions:
            revisions[pci] = pci_revision(files, str(pci))
        gpus.append(
            Gpu(
                node=node.number,
                gpu_id=node.gpu_id,
                pci=pci,
                device_id=device_id,
                gfx=chips.target_name(node.target) if node.target else None,
                name=names.of(device_id, revisions[pci]),
                compute_units=node.compute_units,
                vram_bytes=node.vram,
                render_minor=node.values.get("drm_render_minor")
                or (render_minor(files, pci) if pci else None),
                unique_id=node.values.get("unique_id")
                or None,  # 0 means "has none", so it identifies nothing
                numa_node=node.cpu_node,
                integrated=node.has_cpu
                or (chips.is_integrated(node.target, device_id) if node.target else None),
                partition=partition,
            )
        )
    return gpus


def pci_revision(files: Files, pci: str) -> int | None:
    revision = files.number(f"{files.pci}/{pci}/revision")
    if revision is None:  # the file dates from Linux 4.10
        header = files.data(f"{files.pci}/{pci}/config", needed=False) or b""
        return header[8] if len(header) > 8 else None
    return revision


def render_minor(files: Files, pci: str) -> int | None:
    for name in files.listing(f"{files.pci}/{pci}/drm"):
        if match := re.fullmatch(r"renderD([0-9]{1,7})", name):
            return int(match[1])
    return None


def _address(domain: int, location: int) -> str:
    return f"{domain:04x}:{location >> 8:02x}:{location >> 3 & 31:02x}.{location & 7}"


def _places(files: Files, nodes: list[Node]) -> list[tuple[str | None, int | None]]:
    """Each node's PCI function, and its partition there."""
    taken: set[str | None] = set()
    addresses = []
    for node in nodes:
        addresses.append(_function(files, node, taken))
        taken.add(addresses[-1])
    members: dict[str, list[int]] = {}
    for node, pci in zip(nodes, addresses, strict=True):
        if pci and chips.is_partitionable(node.target):
            members.setdefault(pci, []).append(node.number)
    places: list[tuple[str | None, int | None]] = []
    for node, pci in zip(nodes, addresses, strict=True):
        partition = None
        if pci and node.number in members.get(pci, ()):
            # The index is ORed into the function number, so only function 0 leaves it readable.
            index = node.values["location_id"] & 7 if pci.endswith(".0") else members[pci].index(node.number)
            if index or len(members[pci]) > 1 or _is_split(files, node, pci):
                partition = index
        places.append((pci, partition))
    return places


def _is_split(files: Files, node: Node, pci: str) -> bool:
    """A container may be granted the first partition alone. None has more than half of eight XCCs."""
    if node.values.get("num_xcc", 0) > 4:
        return False
    return files.word(f"{files.pci}/{pci}/current_compute_partition") in ("DPX", "TPX", "QPX", "CPX")


def _function(files: Files, node: Node, taken: set[str | None]) -> str | None:
    location = node.values.get("location_id")
    if location is None:
        return None
    domain = node.values.get("domain")
    if domain is None:
        return _in_any_domain(files, node, _address(0, location), taken)
    if location & 7 and chips.is_partitionable(node.target):
        for function in range(location & 7, 0, -1):
            candidate = _address(domain, location & ~7 | function)
            if function & location == function and _holds(files, candidate, node):
                return candidate
        return _address(domain, location & ~7)
    return _address(domain, location)


def _holds(files: Files, pci: str, node: Node) -> bool:
    device_id = files.number(f"{files.pci}/{pci}/device") if pci in files.pci_functions else None
    return device_id is not None and device_id == node.values.get("device_id")


def _in_any_domain(files: Files, node: Node, assumed: str, taken: set[str | None]) -> str:
    """Old kernels leave the domain out, and one bus number can occur in several."""
    if minor := node.values.get("drm_render_minor"):
        owner = files.link_name(f"{files.sys}/class/drm/renderD{minor}/device") or ""
        if PCI_ADDRESS.fullmatch(owner) and owner.endswith(assumed[4:]):
            return owner
    alike = [pci for pci in files.pci_functions if pci.endswith(assumed[4:]) and PCI_ADDRESS.fullmatch(pci)]
    return next((pci for pci in alike if pci not in taken and _holds(files, pci, node)), assumed)
