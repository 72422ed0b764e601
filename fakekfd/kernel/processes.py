"""The processes that use the GPUs, and the one figure for memory in use."""

from itertools import count

from fakekfd.kernel.state import Device, GpuPart, Process, State

_FIRST_PASID = 0x8001


def open_kfd(state: State, pid: int, keeper: int) -> State:
    if pid in state.processes:
        return state
    taken = {process.pasid for process in state.processes.values()}
    pasid = next(number for number in count(_FIRST_PASID) if number not in taken)
    return _with_process(state, Process(pid, keeper, pasid, {}))


def use_vram(state: State, pid: int, gpu_id: int, added: int) -> State:
    """`added` is negative for a free."""
    process = state.processes.get(pid)
    if process is None:  # the driver was unloaded under it
        return state
    held = process.vram.get(gpu_id, 0) + added
    return _with_process(state, process._replace(vram={**process.vram, gpu_id: held}))


def exit_process(state: State, pid: int) -> State:
    if pid not in state.processes:
        return state
    return state._replace(processes={key: each for key, each in state.processes.items() if key != pid})


def vram_in_use(state: State, device: Device, partition: GpuPart | None = None) -> int:
    """Bytes, of a whole card or of one partition. The card's `vram_used` is spread over its partitions."""
    used = device.sensors.vram_used // (partition.partitions if partition else 1)
    if not state.processes:
        return used
    gpus = [partition] if partition else [node.gpu for node in state.nodes if node.gpu]
    ids = [gpu.gpu_id for gpu in gpus if gpu.card.pci == device.pci]
    return used + sum(process.vram.get(gpu_id, 0) for process in state.processes.values() for gpu_id in ids)


def _with_process(state: State, process: Process) -> State:
    return state._replace(processes={**state.processes, process.pid: process})
