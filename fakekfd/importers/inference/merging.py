"""Decides which sightings are the same card."""

from dataclasses import dataclass, field
from itertools import count
from typing import Any

from fakekfd.errors import ReportError
from fakekfd.importers.findings import Fate, Findings, Listing, Sighting
from fakekfd.importers.inference.identifying import chips_of, models_on, products_of
from fakekfd.importers.inference.partitions import with_partitions_folded
from fakekfd.profile.hardware import AMD
from fakekfd.profile.schema import MAX_NODES
from fakekfd.profile.values import PciAddress, fold, shown

# Most trusted first: the kernel's own figures, then those that passed through a runtime.
_PROGRAMS = (
    *("sysfs", "properties", "PCI", "dmesg", "rocminfo", "lspci", "cat", "amd-smi", "rocm-smi", "lshw"),
    *("inxi", "hipInfo", "clinfo", "PyTorch", "ollama", "llama.cpp", "TensorFlow", "ComfyUI", "collect_env"),
    *("rocm-bandwidth-test", "rccl-tests", "the text"),
)
_STACKS = (None, "rocr", "pal", "orca", "mesa", "application")


@dataclass(eq=False)
class Card:
    """All sightings of one card, the most trusted first."""

    sightings: list[Sighting] = field(default_factory=list)
    pci: PciAddress | None = None
    domain_known: bool = False
    fate: Fate | None = None
    fates: set[Fate | None] = field(default_factory=set)  # a thread may show it both broken and mended
    chips: frozenset[str] = frozenset()
    ids: dict[str, int] = field(default_factory=dict)
    place: tuple[int, int] | None = None  # in the first listing that has it in probe order

    @property
    def is_identified(self) -> bool:
        return bool(self.chips or self.ids.get("device_id") or self.stated("gfx"))

    def stated(self, key: str) -> Any:
        return next((sighting.keys[key] for sighting in self.sightings if key in sighting.keys), None)

    def __str__(self) -> str:
        device = (
            f"{self.ids['vendor_id']:04x}:{self.ids['device_id']:04x} " if "device_id" in self.ids else ""
        )
        return f"the card {device}{f'at {self.pci}' if self.pci else ''}".strip()


def merged(findings: Findings) -> list[Card]:
    cards: list[Card] = []
    own = _of_one_machine(findings)
    listings = [with_partitions_folded(listing) for listing in own if listing.sightings]
    # Addresses come first, so that a sighting without one has every card to choose from.
    listings.sort(
        key=lambda listing: (
            not any(each.pci for each in listing.sightings),
            all(is_overridden(each, findings) or not chips_of(each) for each in listing.sightings)
            and not any(each.pci for each in listing.sightings),
            _rank(listing.sightings[0]),
        )
    )
    all_are_listed = any(listing.all_of_kfd and listing.sightings for listing in own)
    by_slot: dict[tuple[int, ...], list[Card]] = {}
    for number, listing in enumerate(listings):
        taken: set[Card] = set()
        for position, sighting in sorted(enumerate(listing.sightings), key=lambda pair: pair[1].pci is None):
            card = _same_card(
                sighting, by_slot.get(sighting.pci[1:], []) if sighting.pci else [], cards, taken
            )
            may_be_disguised = is_overridden(sighting, findings) or (
                all_are_listed and not listing.all_of_kfd and _shows_only_a_target(sighting)
            )
            if card is None and not sighting.pci and may_be_disguised:
                card = next((each for each in cards if each not in taken and each.chips), None)
                taken.update(filter(None, [card]))
                if card or all_are_listed:
                    continue
            if card is None and not sighting.pci and any(_accounts_for(each, sighting) for each in taken):
                continue
            if card is None:
                card = Card()
                cards.append(card)
            elif not _same_kind(card, sighting):
                findings.note(
                    f"{sighting.program} has another device in the place of {card}; ignoring that one"
                )
                continue
            if sighting.pci:
                _locate(card, sighting.pci, sighting.domain_known, by_slot.setdefault(sighting.pci[1:], []))
            if listing.in_probe_order and card.place is None:
                card.place = (number, position)
            absorb(card, sighting, findings)
            taken.add(card)
            if len(cards) >= MAX_NODES:
                raise ReportError(f"the input has more cards than the limit of {MAX_NODES} nodes allows")
    if findings.whole_host:  # its log may tell of cards that have since gone
        cards = [card for card in cards if any(each.program in ("sysfs", "PCI") for each in card.sightings)]
    for card in cards:
        if card.pci and (first := findings.first_fates.get(card.pci[1:])) and first in card.fates:
            card.fate = first
    may_be_hidden = "ROCR_VISIBLE_DEVICES" in findings.environment and any(card.fate for card in cards)
    for card in cards if any(listing.all_of_kfd for listing in own) and not may_be_hidden else ():
        if card.fate is None and card.ids["vendor_id"] == AMD:
            card.fate = Fate.ADDED if findings.denied_nodes else Fate.ABSENT
    _doubt_plain_names(cards, findings)
    return cards


def _doubt_plain_names(cards: list[Card], findings: Findings) -> None:
    """Integrated GPUs have no name of their own, and a report need not show the variable."""
    named = {card.stated("gfx") for card in cards if any(map(products_of, card.sightings))} - {None}
    for card in cards:
        if (
            card.stated("gfx") in named
            and all(map(_shows_only_a_target, card.sightings))
            and card.stated("name")
        ):
            findings.note(
                f"{shown(card.stated('name'))} is taken for another {card.stated('gfx')}, as it says. "
                "It may be an integrated GPU under HSA_OVERRIDE_GFX_VERSION"
            )


def is_overridden(sighting: Sighting, findings: Findings) -> bool:
    """All that says what it is, is the target that HSA_OVERRIDE_GFX_VERSION makes every GPU show."""
    return _shows_only_a_target(sighting) and sighting.keys["gfx"] == overriding_target(findings)


def overriding_target(findings: Findings) -> str:
    if not (version := findings.environment.get("HSA_OVERRIDE_GFX_VERSION")):
        return ""
    major, minor, stepping = map(int, version.split("."))
    return f"gfx{major}{minor}{stepping:x}"


def _shows_only_a_target(sighting: Sighting) -> bool:
    named = "device_id" in sighting.keys or products_of(sighting)
    return bool(sighting.stack and "gfx" in sighting.keys and not named)


def _rank(sighting: Sighting) -> tuple[int, int]:
    return _PROGRAMS.index(sighting.program), _STACKS.index(sighting.stack)


def _of_one_machine(findings: Findings) -> list[Listing]:
    """Others post their own machines' output in a thread. Another processor gives that away."""
    own, processor = [], None
    for listing in findings.listings:
        model = listing.cpu.get("model")
        processor = processor or model
        if model and processor and fold(model) not in fold(processor) and fold(processor) not in fold(model):
            findings.note(f"output from a machine with another processor, {shown(model)}, was not used")
            continue
        for key, value in listing.cpu.items():
            findings.settings.setdefault(("cpu", key), value)
        own.append(listing)
    return own


def _same_card(sighting: Sighting, in_slot: list[Card], cards: list[Card], taken: set[Card]) -> Card | None:
    for card in sorted(in_slot, key=lambda card: card.pci != sighting.pci):
        if card.pci == sighting.pci if sighting.domain_known and card.domain_known else card not in taken:
            return card
    best, best_score = None, -1
    for card in cards:
        if card in taken or not _same_kind(card, sighting):
            continue
        if sighting.pci and card.pci and not _is_one_of_a_kind(card, sighting):
            continue
        serials = {card.ids.get("unique_id"), sighting.keys.get("unique_id")} - {None, 0}
        if len(serials) > 1 or (card.fate and sighting.fate and sighting.fate not in card.fates):
            continue
        score = 4 * (card.ids.get("unique_id", -1) == sighting.keys.get("unique_id"))
        score += 2 * bool(card.chips & chips_of(sighting)) + (card.fate is sighting.fate)
        if score > best_score:
            best, best_score = card, score
    return best


def _accounts_for(card: Card, sighting: Sighting) -> bool:
    """Whether the sighting may be this card once more, or another of its partitions."""
    is_divided = card.stated("partition") not in (None, "spx") and "partition" not in sighting.keys
    return _is_one_of_a_kind(card, sighting) or (is_divided and _same_kind(card, sighting))


def _is_one_of_a_kind(card: Card, sighting: Sighting) -> bool:
    """A processor has one GPU, whose address changes with the BIOS's settings."""
    alike = models_on(card.chips & chips_of(sighting))
    return bool(alike) and all(each.hardware.integrated and not each.hardware.partitionable for each in alike)


def _same_kind(card: Card, sighting: Sighting) -> bool:
    if card.ids["vendor_id"] != sighting.keys.get("vendor_id", AMD):
        return False
    if "device_id" in card.ids and "device_id" in sighting.keys:
        return bool(card.ids["device_id"] == sighting.keys["device_id"])
    chips = chips_of(sighting)
    if "gfx" in sighting.keys and len(sighting.keys) == 1 and card.stated("gfx") == sighting.keys["gfx"]:
        return True  # a runtime may give a chip another's name
    return not (card.chips and chips) or bool(card.chips & chips) or bool(sighting.pci and card.pci)


def _locate(card: Card, pci: PciAddress, domain_known: bool, in_slot: list[Card]) -> None:
    """Several programs leave out the domain, in which alone the cards of a virtual machine may differ."""
    if card.pci is None:
        in_slot.append(card)
    elif card.domain_known or not domain_known or card.pci[1:] != pci[1:]:
        return
    taken = {other.pci.domain for other in in_slot if other.pci and other is not card}
    free = next(domain & 0xFFFF for domain in count(pci.domain) if domain & 0xFFFF not in taken)
    card.pci, card.domain_known = pci._replace(domain=free), domain_known


def absorb(card: Card, sighting: Sighting, findings: Findings) -> None:
    known: dict[str, int] = {
        key: sighting.keys[key] for key in ("device_id", "unique_id") if key in sighting.keys
    }
    card.ids = {"vendor_id": sighting.keys.get("vendor_id", AMD), **known, **card.ids}
    chips = chips_of(sighting)
    card.chips = chips if "device_id" in known and chips else card.chips & chips or card.chips or chips
    if card.fate and sighting.fate and card.fate is not sighting.fate:
        first = findings.first_fates.get(card.pci[1:]) if card.pci else None
        fates = sorted((card.fate, sighting.fate), key=lambda fate: fate is not first)
        findings.note(f"{card} is both {fates[0].value} and {fates[1].value}; using the first")
    card.fate = card.fate or sighting.fate
    card.fates.add(sighting.fate)
    # One sighting per program and stack is enough, however often the output is quoted.
    if not any(
        other.keys == sighting.keys and _rank(other) == _rank(sighting) for other in card.sightings[:20]
    ):
        card.sightings = sorted([*card.sightings[:20], sighting], key=_rank)
