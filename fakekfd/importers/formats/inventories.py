"""lshw and inxi, which give the names of pci.ids in layouts of their own."""

import re

from fakekfd.importers.findings import Fate, Findings, Listing, Sighting
from fakekfd.importers.formats.lspci import ids_in
from fakekfd.importers.formats.scanning import ADDRESS, HEX4, Scanner, address

_INXI = r"(?:-[0-9]{1,2})?:? (?=([^\f]{1,700}?)(?:\s(?:Device-|Card-|Display|Audio:|API:)|\n\f|\n$))"
_SCANNER = Scanner(
    {
        "lshw": r"\*-display(?::[0-9]{1,2})?( UNCLAIMED)?(?=([^*\f]{1,900}))",
        "inxi_start": r"Graphics:(?=\s(?:Device|Card))",
        "inxi_end": ("Audio:", "Network:", "Bluetooth:", "Drives:"),
        "inxi": (f"Device{_INXI}", f"Card{_INXI}"),
    }
)


def read(text: str, findings: Findings) -> None:
    run: list[Sighting] = []
    in_graphics = False
    for field in _SCANNER.fields(text):
        if field.apart or field.key == "inxi_start":
            findings.add(Listing(run, in_probe_order=False))
            run = []
        sighting = None
        if field.key == "lshw":
            sighting = _lshw(*field.values)
        elif field.key == "inxi":
            in_graphics = in_graphics and not field.apart
            sighting = _inxi(field.values[0]) if in_graphics else None
        else:
            in_graphics = field.key == "inxi_start"
        if sighting and "vendor_id" in sighting.keys:
            run.append(sighting)
    findings.add(Listing(run, in_probe_order=False))


def _after(label: str, pattern: str, text: str) -> str:
    match = re.search(f"{label}{pattern}", text)
    return match[1] if match else ""


def _lshw(unclaimed: str, block: str) -> Sighting:
    product = _after("product: ", r"([^\n]{1,160}?)\svendor:", block)
    vendor = _after("vendor: ", r"([^\n]{1,100}?)(?:\n| physical)", block)
    sighting = Sighting("lshw", ids_in(f"{vendor} {product}"), code_name=product)
    if revision := _after("version: ", r"([0-9a-f]{2})\s", block):
        sighting.keys["revision"] = int(revision, 16)
    return _completed(sighting, _after("pci@", ADDRESS, block), "none" if unclaimed else _driver("=", block))


def _inxi(block: str) -> Sighting:
    block = block.replace("\n", " ")
    name = re.split(r" (?:vendor|driver|bus[ -]ID|chip[ -]ID|arch):", block)[0]
    ids = re.search(f"chip[ -]ID: {HEX4}:{HEX4}", block)
    sighting = Sighting("inxi", ids_in(f"[{ids[1]}:{ids[2]}" if ids else re.sub("^AMD ", "ATI ", name)))
    sighting.code_name = name.rpartition("ATI]")[2]
    if "type: USB" in block:  # a camera
        sighting.keys = {}
    driver = "none" if "driver: N/A" in block else _driver(": ", block)
    return _completed(sighting, _after("bus[ -]ID: ", ADDRESS, block), driver)


def _driver(separator: str, block: str) -> str:
    return _after(f"driver{separator}", "([a-z][a-z0-9_-]{1,29})", block)


def _completed(sighting: Sighting, place: str, driver: str) -> Sighting:
    sighting.pci = address(place) if place else None
    if driver:
        sighting.keys["driver"] = driver
        sighting.fate = None if driver == "amdgpu" else Fate.UNBOUND
    return sighting
