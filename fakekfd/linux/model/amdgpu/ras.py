"""Which blocks count ECC errors, and what amdgpu logs when they do."""

from fakekfd.linux.model.amdgpu.hives import physical_id
from fakekfd.linux.model.draft import Logbook
from fakekfd.linux.model.state import Device, EccCount
from fakekfd.profile.hardware import Hardware

_TWO_DIES = (0x7408, 0x740C)  # MI250X and MI250

BLOCK_BITS = {"umc": 1, "sdma": 2, "gfx": 4, "mmhub": 8}  # enum amdgpu_ras_block


def enabled_blocks(hardware: Hardware) -> dict[str, int]:
    return {
        block: bit
        for block, bit in BLOCK_BITS.items()
        if (hardware.ecc if block == "umc" else hardware.sram_ecc)
    }


def log_ecc_errors(book: Logbook, device: Device, added: EccCount, total: EccCount) -> None:
    for kind in ("correctable", "uncorrectable"):
        if getattr(added, kind):
            for text in _lines(book, device, kind, added, total):
                if book.era.ras_event_log:  # this path leaves the driver's own prefix out
                    book.log(f"amdgpu {device.pci}: {text}")
                else:
                    book.log_device(device, text)


def _lines(book: Logbook, device: Device, kind: str, added: EccCount, total: EccCount) -> list[str]:
    hardware, era = device.hardware, book.era
    socket, die = divmod(physical_id(book.state, device), 2 if hardware.device_id in _TWO_DIES else 1)
    place, errors, block = f"socket: {socket}, die: {die}", f"{kind} hardware errors", f"{added.block} block"
    if hardware.partitionable and era.ras_counts_by_die:
        return [
            f"{place}, {getattr(added, kind)} new {errors} detected in {block}",
            f"{place}, {getattr(total, kind)} {errors} detected in total in {block}",
        ]
    start = f"{place} " if hardware.gc == (9, 4, 2) and era.ras_names_the_socket else ""
    end = ", no user action is needed." if kind == "correctable" and era.ras_reassures else ""
    return [f"{start}{getattr(total, kind)} {errors} detected in {block}{end}"]
