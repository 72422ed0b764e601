"""/sys/devices/system/cpu and node, and /proc/cpuinfo and meminfo."""

from collections.abc import Iterator
from functools import lru_cache, partial
from typing import NamedTuple

from fakekfd.linux.fs.entries import Children, Directory, constant, directory, link
from fakekfd.linux.fs.sysfs import core_entries, cpu_list, cpu_mask, links_to, writable
from fakekfd.linux.model.state import NumaNode, State
from fakekfd.profile.schema import Cpu

CPUS = "/sys/devices/system/cpu"
NODES = "/sys/devices/system/node"
_LINE_BYTES = 64
_BULLDOZER = 21
_FLAGS = (
    "fpu vme de pse tsc msr pae mce cx8 apic sep mtrr pge mca cmov pat pse36 clflush mmx fxsr sse sse2 ht "
    "syscall nx rdtscp lm constant_tsc pni ssse3 fma cx16 sse4_1 sse4_2 popcnt aes xsave avx f16c lahf_lm"
)


class Thread(NamedTuple):
    number: int
    apic_id: int
    core_id: int  # within its socket
    siblings: tuple[int, ...]
    node: NumaNode


def _threads(state: State) -> list[Thread]:
    per_socket = len(state.numa) // state.profile.document.cpu.sockets
    threads = [
        Thread(
            number,
            node.apic_ids[position * len(core) + sibling],
            (node.apic_ids[position * len(core)] - state.numa[node.socket * per_socket].apic_ids[0])
            // len(core),
            core,
            node,
        )
        for node in state.numa
        for position, core in enumerate(node.cores)
        for sibling, number in enumerate(core)
    ]
    return sorted(threads, key=lambda thread: thread.number)


def cpu_directory(state: State) -> Children:
    everyone = cpu_list(range(state.profile.document.cpu.threads))
    return {
        **dict.fromkeys(("online", "possible", "present"), everyone),
        **dict.fromkeys(("offline", "isolated"), "\n"),
        "kernel_max": "8191\n",
        **{f"cpu{thread.number}": Directory(partial(_one_cpu, state, thread)) for thread in _threads(state)},
    }


def _one_cpu(state: State, thread: Thread) -> Children:
    cpu, path = state.profile.document.cpu, f"{CPUS}/cpu{thread.number}"
    top = f"{cpu.clock * 1000}\n"
    frequencies = ("cpuinfo_max_freq", "scaling_max_freq", "scaling_cur_freq")
    return {
        **core_entries(path, "/sys/bus/cpu", {}),
        "online": writable("1\n") if thread.number else None,
        f"node{thread.node.number}": link(path, f"{NODES}/node{thread.node.number}"),
        "topology": Directory(partial(_topology, state, thread)),
        "cache": Directory(
            lambda: {f"index{index}": cache for index, cache in enumerate(_caches(cpu, thread))}
        ),
        "cpufreq": directory(
            {**dict.fromkeys(frequencies, top), "cpuinfo_min_freq": f"{min(cpu.clock, 400) * 1000}\n"}
        ),
    }


@lru_cache(64)  # hundreds of CPUs show the same few sets
def _cpu_set(mask_name: str, list_name: str, cpus: tuple[int, ...], total: int) -> Children:
    return {mask_name: constant(cpu_mask(cpus, total)), list_name: constant(cpu_list(cpus))}


def _topology(state: State, thread: Thread) -> Children:
    cpu = state.profile.document.cpu
    package = tuple(each for node in state.numa if node.socket == thread.node.socket for each in node.cpus)
    sets = {"thread_siblings": thread.siblings, "core_siblings": package}
    if state.era.cpu_die_files:
        sets |= {"core_cpus": thread.siblings, "package_cpus": package, "die_cpus": package}
    return {
        "core_id": f"{thread.core_id}\n",
        "physical_package_id": f"{thread.node.socket}\n",
        "die_id": f"{thread.node.socket}\n" if state.era.cpu_die_files else None,
        **{
            key: text
            for name, cpus in sets.items()
            for key, text in _cpu_set(name, f"{name}_list", cpus, cpu.threads).items()
        },
    }


@lru_cache(16)
def _geometry(level: int, kind: str, kib: int) -> Children:
    ways = 16 if level == 3 else 8
    values = {
        "level": level,
        "type": kind,
        "size": f"{kib}K",
        "coherency_line_size": _LINE_BYTES,
        "ways_of_associativity": ways,
        "number_of_sets": kib * 1024 // _LINE_BYTES // ways,
        "physical_line_partition": 1,
    }
    return {name: constant(f"{value}\n") for name, value in values.items()}


def _caches(cpu: Cpu, thread: Thread) -> Iterator[Directory]:
    def entries(level: int, kind: str, kib: int) -> Children:
        sharers = thread.node.cpus if level == 3 else thread.siblings
        return {
            "id": f"{thread.node.number if level == 3 else thread.siblings[0]}\n",
            **_geometry(level, kind, kib),
            **_cpu_set("shared_cpu_map", "shared_cpu_list", sharers, cpu.threads),
        }

    caches = (
        (1, "Data", cpu.l1_kib),
        (1, "Instruction", 32),
        (2, "Unified", cpu.l2_kib),
        (3, "Unified", cpu.l3_kib),
    )
    return (Directory(partial(entries, *cache)) for cache in caches if cache[2])


def node_directory(state: State) -> Children:
    everyone = cpu_list(range(len(state.numa)))
    return {
        **dict.fromkeys(("online", "possible", "has_cpu", "has_memory", "has_normal_memory"), everyone),
        **{f"node{node.number}": Directory(partial(_one_node, state, node)) for node in state.numa},
    }


def _one_node(state: State, node: NumaNode) -> Children:
    path = f"{NODES}/node{node.number}"
    free = _free(node.memory)
    sizes = {"MemTotal:": node.memory, "MemFree:": free, "MemUsed:": node.memory - free}
    return {
        **core_entries(path, "/sys/bus/node", {}),
        **links_to(path, (f"{CPUS}/cpu{number}" for number in node.cpus)),
        **_cpu_set("cpumap", "cpulist", node.cpus, state.profile.document.cpu.threads),
        "distance": " ".join(map(str, node.distances)) + "\n",
        "meminfo": "".join(
            f"Node {node.number} {name:<16}{size >> 10:8} kB\n" for name, size in sizes.items()
        ),
    }


def _free(memory: int) -> int:
    return memory - memory // 16 & ~0xFFF


def meminfo(state: State) -> str:
    total = sum(node.memory for node in state.numa)
    sizes = {"MemTotal:": total, "MemFree:": _free(total), "MemAvailable:": _free(total)}
    unused = "Buffers Cached SwapCached Active Inactive SwapTotal SwapFree Dirty Shmem Slab SReclaimable"
    sizes |= {f"{name}:": 0 for name in unused.split()} | {"Hugepagesize:": 2 << 20}
    return "".join(f"{name:<16}{size >> 10:8} kB\n" for name, size in sizes.items())


def cpuinfo(state: State) -> str:
    cpu = state.profile.document.cpu
    flags = f"{_FLAGS} xop fma4" if cpu.cpuid_family == _BULLDOZER else _FLAGS
    return "".join(
        f"processor\t: {thread.number}\n"
        f"vendor_id\t: {'GenuineIntel' if cpu.intel else 'AuthenticAMD'}\n"
        f"cpu family\t: {cpu.cpuid_family}\n"
        "model\t\t: 1\n"
        f"model name\t: {cpu.model}\n"
        "stepping\t: 0\n"
        f"cpu MHz\t\t: {cpu.clock}.000\n"
        f"cache size\t: {cpu.l3_kib if cpu.intel else cpu.l2_kib} KB\n"
        f"physical id\t: {thread.node.socket}\n"
        f"siblings\t: {cpu.threads // cpu.sockets}\n"
        f"core id\t\t: {thread.core_id}\n"
        f"cpu cores\t: {cpu.threads // cpu.sockets // cpu.siblings}\n"
        f"apicid\t\t: {thread.apic_id}\n"
        f"initial apicid\t: {thread.apic_id}\n"
        "fpu\t\t: yes\n"
        f"flags\t\t: {flags}\n"
        f"bogomips\t: {cpu.clock * 2}.00\n"
        f"clflush size\t: {_LINE_BYTES}\n"
        f"cache_alignment\t: {_LINE_BYTES}\n"
        "address sizes\t: 48 bits physical, 48 bits virtual\n"
        "power management:\n\n"
        for thread in _threads(state)
    )
