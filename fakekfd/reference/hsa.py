"""HSA agents, as ROCr derives them from KFD."""

import errno
import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from fakekfd.reference import chips, devices, isas
from fakekfd.reference.files import Files
from fakekfd.reference.gpus import Gpu, describe
from fakekfd.reference.names import Names, NameTable
from fakekfd.reference.processors import Processor, data_cache, read_processors
from fakekfd.reference.settings import Misreport, Runtime, either, misreported, release_of
from fakekfd.reference.topology import SYSTEM_HEAP, Bank, Node, read_nodes
from fakekfd.reference.visibility import StartError, overridden_target, rocr_choice

_INSTRUCTION_CACHE, _CPU_CACHE, _GPU_CACHE = 2, 4, 8
_SRAM_ECC = 0x400_0000
_DOORBELL_TYPE, _DOORBELLS_2_0 = 0x3000, 0x2000
_GENERIC_ERROR = 0x1000
_GFX906, _GFX908 = (9, 0, 6), (9, 0, 8)
_TRUST_ECC = "HSA_IGNORE_SRAMECC_MISREPORT"


class Pool(NamedTuple):
    segment: str  # GLOBAL, or GROUP for the local data share
    flags: tuple[str, ...]  # of KERNARG, FINE GRAINED, EXTENDED FINE GRAINED and COARSE GRAINED
    size: int


class Cache(NamedTuple):
    """A data cache."""

    level: int
    size: int
    line_size: int


class Agent(NamedTuple):
    device_type: str  # CPU or GPU
    name: str
    marketing_name: str
    uuid: str
    node: int  # ROCr numbers only the nodes that it may use
    compute_units: int
    clock: int  # MHz
    cacheline_size: int
    caches: tuple[Cache, ...]
    pools: tuple[Pool, ...]
    isas: tuple[str, ...]
    gpu: Gpu | None  # what find_gpus says of it
    properties: Mapping[str, int]  # its KFD node's


class GpuAgent(NamedTuple):
    """An agent, with what HIP and OpenCL go on to ask about it."""

    agent: Agent
    gpu: Gpu
    node: Node
    target: chips.Target  # as overridden

    @property
    def target_id(self) -> str:
        return self.agent.isas[0].rpartition("--")[2]

    @property
    def memory(self) -> Bank:
        """The last bank of VRAM, or on an APU without any, of system memory."""
        banks = [bank for bank in self.node.banks or () if bank.size]
        return (banks or [Bank(SYSTEM_HEAP, 0, 0, 0)])[-1]


class System(NamedTuple):
    cpus: list[Agent]
    gpus: list[GpuAgent]
    kfd_version: tuple[int, int]
    xnack: bool
    disabled: list[Agent]  # GPUs that ROCr refuses on so old a driver

    @property
    def agents(self) -> list[Agent]:
        return [*self.cpus, *(each.agent for each in self.gpus)]


class Session(NamedTuple):
    """What a runtime starts from."""

    files: Files
    names: Names
    runtime: Runtime
    environment: Mapping[str, str]


def session_for(
    root: str | os.PathLike[str],
    runtime: Runtime | None,
    environment: Mapping[str, str] | None,
    names: NameTable | None,
) -> Session:
    files = Files(root)
    return Session(files, Names(files, names), runtime or Runtime(), either(environment, os.environ))


def hsa_agents(
    root: str | os.PathLike[str] = "/",
    *,
    runtime: Runtime | None = None,
    environment: Mapping[str, str] | None = None,
    names: NameTable | None = None,
) -> list[Agent]:
    """CPUs, then the visible GPUs. Raises StartError where hsa_init would fail."""
    return start(session_for(root, runtime, environment, names), "rocminfo").agents


def start(session: Session, tool: str) -> System:
    files = session.files
    try:
        answers = devices.ask_kfd(
            files, {"0": False, "1": True}.get(session.environment.get("HSA_XNACK", ""))
        )
    except OSError as error:
        raise StartError(f"/dev/kfd cannot be opened: {error.strerror}") from None
    nodes = read_nodes(files)
    if not nodes:
        raise StartError("KFD shows no topology")
    gpus = {gpu.node: gpu for gpu in describe(files, nodes, session.names)}
    usable = list(enumerate(node for node in nodes if _usable(files, node, gpus.get(node.number))))
    processors = read_processors(files)
    cpus = [_cpu_agent(session, index, node, processors) for index, node in usable if node.has_cpu]
    candidates = [(index, node) for index, node in usable if node.has_gpu]
    release = release_of(session.runtime)
    if session.runtime.rocm and release >= (7, 0) and any(_has_old_doorbells(node) for _, node in candidates):
        raise StartError("from ROCm 7.0, a GPU older than gfx9 stops ROCr", _GENERIC_ERROR)
    overrides = [overridden_target(session.environment, index, release) for index, _ in candidates]
    version = answers.version or _likely_version(nodes)
    # Before interface 1.4 KFD misreports SRAM ECC. gfx908 always has it; gfx906 comes both ways.
    ecc_unknown = version < (1, 4) and release >= (4, 1)
    found, disabled = [], []
    for position in rocr_choice(session.environment, [_uuid(node) for _, node in candidates]):
        index, node = candidates[position]
        target = overrides[position] or _own_target(node)
        if target and _recognised(session.runtime, target, overridden=overrides[position] is not None):
            gpu = gpus[node.number]
            wrong = misreported(session.runtime, "rocr", tool, gpu.pci) if tool == "rocminfo" else Misreport()
            if node.has_cpu and wrong.board_name is None:  # a node has one name, and its CPU's wins
                wrong = wrong._replace(board_name=next(each.name for each in cpus if each.node == index))
            if ecc_unknown and target == _GFX908:
                capability = node.values.get("capability", 0) | _SRAM_ECC
                node = node._replace(values={**node.values, "capability": capability})
            agent = _gpu_agent(session, index, node, gpu, target, answers.xnack, wrong)
            if ecc_unknown and target == _GFX906 and session.environment.get(_TRUST_ECC) != "1":
                disabled.append(agent)
            else:
                found.append(GpuAgent(agent, gpu, node, target))
    return System(cpus, found, version, answers.xnack, disabled)


def _usable(files: Files, node: Node, gpu: Gpu | None) -> bool:
    """A GPU that a container was not given is left out. Any other refusal stops the runtime."""
    if node.denied or not gpu or gpu.render_minor is None:
        return not node.denied
    error = devices.refusal(files, f"dri/renderD{gpu.render_minor}")
    if error not in (0, errno.ENOENT, errno.EPERM):
        raise StartError(f"/dev/dri/renderD{gpu.render_minor} cannot be opened: {os.strerror(error)}")
    return not error


def _has_old_doorbells(node: Node) -> bool:
    return node.values.get("capability", _DOORBELLS_2_0) & _DOORBELL_TYPE != _DOORBELLS_2_0


def _own_target(node: Node) -> chips.Target | None:
    """ROCr goes by the device id first, which shows where Linux 5.15 calls Renoir gfx902."""
    is_renoir = chips.asic_of(node.values.get("device_id")) == "renoir"
    return chips.from_asic("renoir") if is_renoir else node.target


def _recognised(runtime: Runtime, target: chips.Target, *, overridden: bool) -> bool:
    if runtime.rocm:
        return isas.rocr_knows(target, release_of(runtime))
    return not overridden or isas.rocr_knows(target, None)


def _likely_version(nodes: list[Node]) -> tuple[int, int]:
    """With no device to ask: num_xcc came just after the interface that exports DMA buffers."""
    keys = {key for node in nodes for key in node.values}
    return (1, 16) if keys & {"cwsr_size", "capability2"} else (1, 14) if "num_xcc" in keys else (1, 11)


def _uuid(node: Node) -> str:
    unique_id = node.values.get("unique_id")
    return f"GPU-{unique_id:016x}" if unique_id else "GPU-XX"


def _cpu_agent(session: Session, index: int, node: Node, processors: list[Processor]) -> Agent:
    first = next((each for each in processors if each.apic_id == node.values.get("cpu_core_id_base")), None)
    if node.has_gpu:
        caches = _node_caches(session.files, node, _CPU_CACHE)
    else:
        size = data_cache(session.files, first.number) if first else 0
        caches = (Cache(1, size, 64),) if size else ()
    memory = next((bank.size for bank in node.banks or () if bank.heap == SYSTEM_HEAP and bank.size), 0)
    kinds = [
        ("FINE GRAINED",),
        *[("EXTENDED FINE GRAINED",)] * (release_of(session.runtime) >= (6, 3)),
        ("KERNARG", "FINE GRAINED"),
        *[("COARSE GRAINED",)] * (not node.has_gpu),
    ]
    name = first.model if first else ""
    return Agent(
        device_type="CPU",
        name=name,
        marketing_name=name,
        uuid="CPU-XX",
        node=index,
        compute_units=node.values["cpu_cores_count"],
        clock=node.values.get("max_engine_clk_ccompute", 0),
        cacheline_size=64,
        caches=caches,
        pools=tuple(Pool("GLOBAL", flags, memory) for flags in kinds),
        isas=(),
        gpu=None,
        properties=node.values,
    )


def _gpu_agent(
    session: Session, index: int, node: Node, gpu: Gpu, target: chips.Target, xnack: bool, wrong: Misreport
) -> Agent:
    release = release_of(session.runtime)
    caches = _node_caches(session.files, node, _GPU_CACHE)
    line = next((cache.line_size for cache in caches if cache.level == 2 and release >= (6, 0)), 0)
    if wrong.name and re.fullmatch(r"gfx[0-9]{2,3}[0-9a-f]", wrong.name):
        target = chips.parse_target(wrong.name)
    suffix = isas.features(target, sram_ecc=bool(node.values.get("capability", 0) & _SRAM_ECC), xnack=xnack)
    return Agent(
        device_type="GPU",
        name=either(wrong.name, chips.target_name(target)),
        marketing_name=either(wrong.board_name, gpu.name or "")[:63],
        uuid=_uuid(node),
        node=index,
        compute_units=either(wrong.compute_units, gpu.compute_units or 0),
        clock=either(wrong.clock, node.values.get("max_engine_clk_fcompute", 0)),
        cacheline_size=line or 64,
        caches=caches,
        pools=_gpu_pools(session, node, target, wrong),
        isas=isas.names(target, suffix, release),
        gpu=gpu,
        properties=node.values,
    )


def _gpu_pools(session: Session, node: Node, target: chips.Target, wrong: Misreport) -> tuple[Pool, ...]:
    kinds = ["COARSE GRAINED"]
    if release_of(session.runtime) >= (5, 7) and target[:2] != (12, 0):
        kinds.append("EXTENDED FINE GRAINED")
    if node.values.get("hive_id") or session.environment.get("HSA_FORCE_FINE_GRAIN_PCIE") == "1":
        kinds.append("FINE GRAINED")
    sizes = [bank.size for bank in node.banks or () if bank.heap in (1, 2) and bank.size]
    pools = [Pool("GLOBAL", (kind,), either(wrong.memory, size)) for size in sizes for kind in kinds]
    local = node.values.get("lds_size_in_kb", 0) * 1024
    return (*pools, *[Pool("GROUP", (), local)] * (local > 0))


def _node_caches(files: Files, node: Node, owner: int) -> tuple[Cache, ...]:
    """The first data cache of each level. Hundreds of level-1 entries lie between those that matter."""
    found: dict[int, Cache] = {}

    def read(index: int) -> int:
        path = f"{node.path}/caches/{index}/properties"
        values = files.properties(path, "level", "size", "type") or {}
        level, kind = values.get("level", 0), values.get("type", 0)
        if (
            kind & owner
            and not kind & _INSTRUCTION_CACHE
            and 1 <= level <= 4
            and (level > 1 or 1 not in found)
        ):
            found[level] = Cache(level, values.get("size", 0) * 1024, values.get("cache_line_size", 0))
        return level

    indices = files.indices(f"{node.path}/caches")
    for index in indices:
        read(index)
        if 1 in found and not node.has_cpu:
            break
    for index in [] if node.has_cpu else reversed(indices):
        if read(index) == 1:
            break
    return tuple(found[level] for level in sorted(found))
