"""A card's ras directory: its error counts, and what it can detect."""

from functools import partial

from fakekfd.linux.fs.entries import Children, Directory
from fakekfd.linux.model.amdgpu.ras import enabled_blocks
from fakekfd.linux.model.state import Device, State

_NO_EVENT = 1 << 63
_NAVI31 = (11, 0, 0)


def ras_directory(state: State, device: Device) -> Directory | None:
    if not (state.era.ras_bits and enabled_blocks(device.hardware)):
        return None
    return Directory(partial(_counts, state, device), partial(_abilities, state, device))


def _counts(state: State, device: Device) -> Children:
    bits = enabled_blocks(device.hardware)
    counts = [device.ecc_count(block) for block in bits]
    return {
        "features": f"feature mask: 0x{sum(bits.values()):x}\n",
        "event_state": _events(device) if state.era.ras_event_file else None,
        "gpu_vram_bad_pages": "",
        **{
            f"{count.block}_err_count": f"ue: {count.uncorrectable}\nce: {count.correctable}\n"
            + "de: 0\n" * (count.block == "umc" and state.era.deferred_error_count)
            for count in counts
        },
    }


def _events(device: Device) -> str:
    """amdgpu_ras_sysfs_event_state_show. An uncorrectable error is fatal here; nothing is poisoned."""
    counts = {"Fatal Error": device.fatal_errors, "Poison Creation": 0, "Poison Consumption": 0}
    rows = [f"{name}: count:{count}, last_seqno:{count or _NO_EVENT}\n" for name, count in counts.items()]
    return f"current seqno: {device.fatal_errors}\n{''.join(rows)}"


def _abilities(state: State, device: Device) -> Children:
    """amdgpu_get_ras_schema gives a chip that can poison data no other bit. MI350's table is as reported."""
    hardware = device.hardware
    if not state.era.ras_version_files:
        return {}
    if hardware.cdna == 3:
        table = 0x30000 if state.era.ras_table_3 else 0x21000
    else:
        table = 0x21000 if hardware.gc == _NAVI31 else 0x10000
    schema = 0x8 if hardware.cdna >= 3 or hardware.xgmi_to_cpu else 0x7
    return {"version": f"table version: {table:#x}\n", "schema": f"schema: {schema:#x}\n"}
