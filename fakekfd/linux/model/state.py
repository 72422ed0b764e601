"""Everything a booted machine knows. Immutable and picklable: a change makes a new State."""

from collections.abc import Mapping
from itertools import chain
from typing import Any, NamedTuple

from fakekfd.linux.model.eras import Era
from fakekfd.linux.model.history import History
from fakekfd.profile.hardware import Hardware
from fakekfd.profile.schema import Access, CardSpec, Profile, Sensors
from fakekfd.profile.values import PciAddress

DRM_MAJOR = 226
KFD_MAJOR = 235  # dynamic on Linux; any free number is as good


class LogRecord(NamedTuple):
    level: int  # syslog's: 3 error, 4 warning, 5 notice, 6 info
    microseconds: int
    text: str  # one line
    facility: int = 0


class NumaNode(NamedTuple):
    number: int
    socket: int
    cores: tuple[tuple[int, ...], ...]  # the logical CPUs of each core
    apic_ids: tuple[int, ...]  # of each core's threads in turn
    memory: int
    distances: tuple[int, ...]

    @property
    def cpus(self) -> tuple[int, ...]:
        return tuple(sorted(chain.from_iterable(self.cores)))


class Port(NamedTuple):
    """A PCI function that is not a card: a host bridge, a root or switch port, or a card's sound device."""

    pci: PciAddress
    role: str  # host, root, upstream, downstream or audio
    above: tuple[PciAddress, ...]  # the ports between it and its root bus, topmost first
    vendor_id: int
    device_id: int
    numa_node: int
    secondary_bus: int
    subordinate_bus: int
    generation: int
    lanes: int
    atomics: bool  # a root port completes them; a switch port routes them
    egress_blocking: bool = False
    label: str = ""  # the profile's name for the switch
    built_in: bool = False  # part of the card below it


class DrmMinors(NamedTuple):
    card: int
    render: int | None


class Refusal(NamedTuple):
    reason: str
    detail: str


class EccCount(NamedTuple):
    block: str
    correctable: int
    uncorrectable: int


class Totals(NamedTuple):
    """What a card has counted since its driver started. Times are in nanoseconds."""

    picojoules: int = 0
    busy: int = 0  # percent, times time
    memory_busy: int = 0
    awake: int = 0
    asleep: int = 0
    at_power_limit: int = 0
    at_junction_limit: int = 0
    at_memory_limit: int = 0


class Device(NamedTuple):
    """A card that is plugged in, and what its driver made of it."""

    card: CardSpec
    above: tuple[PciAddress, ...]  # the ports between it and its root bus, topmost first
    atomics: bool  # the whole path supports them
    position: int  # among the profile's cards
    window: int  # the address of its first BAR
    sensors: Sensors
    plugged_at: int = 0  # how long the log was then, which tells a card that came back from one that stayed
    driver: str | None = None  # the driver that is bound
    bound_at: int = 0  # how long the log was then, which tells one binding from the next
    minors: DrmMinors | None = None
    connectors: tuple[str, ...] = ()  # such as DP-4: each kind is numbered across all cards
    hwmon: int | None = None
    xcp_devices: tuple[tuple[int, DrmMinors], ...] = ()  # platform number and minors of partitions 1 to 7
    partition: str | None = None  # the compute partition mode, lower case
    refusal: Refusal | None = None  # why KFD has no node for it
    hung: bool = False
    resets: int = 0
    ring_resets: int = 0
    fatal_errors: int = 0  # times that it has reported uncorrectable errors
    ecc_counts: tuple[EccCount, ...] = ()
    settings: Mapping[str, str] = {}  # what was written to sysfs
    totals: Totals = Totals()  # up to the later of its `settled` and the Uptime's
    settled: int = 0
    awake_until: int = 0  # the uptime at which a suspended card that was woken goes back to sleep
    throttlings: int = 0
    throttling_quiet_until: int = 0  # the uptime before which no further one is reported

    @property
    def pci(self) -> PciAddress:
        return self.card.pci

    @property
    def hardware(self) -> Hardware:
        return self.card.hardware

    @property
    def all_minors(self) -> list[DrmMinors]:
        """Its own minors, then those of its further partitions."""
        return [self.minors, *(minors for _, minors in self.xcp_devices)] if self.minors else []

    def ecc_count(self, block: str) -> EccCount:
        return next((count for count in self.ecc_counts if count.block == block), EccCount(block, 0, 0))


class GpuPart(NamedTuple):
    """The GPU of a KFD node: a whole card, or one partition of it."""

    card: CardSpec
    gpu_id: int
    render_minor: int
    simd_id_base: int
    vram: int  # the size of its memory bank
    large_bar: bool
    atomics: bool
    unique_id: int
    hive_id: int
    bandwidth: int  # of its PCIe link, in MB/s
    partition: int = 0
    partitions: int = 1

    @property
    def hardware(self) -> Hardware:
        return self.card.hardware

    @property
    def xccs(self) -> int:
        return self.card.hardware.xccs // self.partitions

    @property
    def compute_units(self) -> int:
        return self.card.hardware.compute_units // self.partitions


class Node(NamedTuple):
    """A KFD node. Its directory's number is its position in State.nodes. An old APU has both halves."""

    proximity: int  # the number that links call it by; differs from its position only on old kernels
    cpu: NumaNode | None
    gpu: GpuPart | None


class Usage(NamedTuple):
    """Bytes in use."""

    vram: int = 0
    gtt: int = 0
    visible: int = 0  # of `vram`: where the CPU can reach it
    wanted_visible: int = 0  # asked for there
    evicted: int = 0  # of `gtt`: asked for in VRAM

    def plus(self, other: "Usage") -> "Usage":
        return Usage(*map(int.__add__, self, other))


class Queue(NamedTuple):
    gpu_id: int
    size: int  # of its ring, in bytes
    kind: int  # CREATE_QUEUE's queue_type
    engine: int | None = None  # the SDMA engine of a copy queue


class Process(NamedTuple):
    """A process that has opened /dev/kfd."""

    pid: int
    owner_pid: int  # the process that answers its calls: itself or its supervisor. 0 if it is declared
    pasid: int
    bindings: Mapping[int, int]  # by the gpu_id of each GPU that it may use: the card's `bound_at`
    usage: Mapping[int, Usage] = {}  # by gpu_id, as it asked for it
    queues: Mapping[int, Queue] = {}  # by their ids


class Client(NamedTuple):
    """One open of an amdgpu card or render node."""

    number: int
    pid: int  # who opened it
    owner_pid: int
    pasid: int
    path: str
    pci: PciAddress
    bound_at: int
    partition: int
    backing_fd: int  # the inode behind its descriptors, by which other owner processes know them
    usage: Usage = Usage()  # its GEM buffers
    acquired: tuple[int, int] | None = None  # the pid and gpu_id for which KFD uses its address space
    name: str = ""  # of a declared process
    busy_percent: int = 0  # of a declared process
    started: int = 0  # the uptime at which a declared process started
    title: str = ""  # set by DRM's SET_CLIENT_NAME

    def is_on(self, device: Device) -> bool:
        """A card that came back, or was bound again, is another DRM device."""
        return bool(device.driver) and (device.pci, device.bound_at) == (self.pci, self.bound_at)


class LaunchRecord(NamedTuple):
    """A kernel that a program launched. Its sizes count work-items."""

    pid: int
    pci: str
    gpu_id: int
    name: str | None
    grid: tuple[int, ...]
    workgroup: tuple[int, ...]


class Change(NamedTuple):
    """A row of `changes`, with arguments that JSON can hold."""

    name: str
    arguments: Mapping[str, Any]


class Trigger(NamedTuple):
    """A change that happens just before the `reads_left`-th next read of `path`."""

    path: str  # ending in "/", it counts every file below
    reads_left: int
    change: Change

    def watches(self, path: str) -> bool:
        return path == self.path or (self.path.endswith("/") and path.startswith(self.path))


class Timed(NamedTuple):
    """A change that happens this long after the machine is switched on."""

    seconds: float
    change: Change


class Failure(NamedTuple):
    """What `fail` has armed. It goes when it has fired for the last time."""

    target: str  # a path or an ioctl's name, perhaps with wildcards
    on: str  # read, open, write, list or ioctl
    error: str | None
    delay: float  # seconds
    pci: PciAddress | None
    nth: int
    times: int | None  # None: always
    seen: int = 0  # calls that have matched


class IdleOverride(NamedTuple):
    """An `[[override]]` that has found nothing to change. It goes once a change brings something."""

    position: int
    message: str
    fatal: bool  # it has a wildcard, so a run or a test that ends with it fails


class Uptime(NamedTuple):
    """The machine's clock, in nanoseconds."""

    ns: int = 60 * 10**9
    host: int = 0  # the host's monotonic time when it read `ns`
    running: bool = False
    settled: int = 0  # what it read when all cards' totals were last brought up to date


class SmiEvent(NamedTuple):
    pci: PciAddress
    bound_at: int  # as its Device had it
    number: int
    text: str
    partition: int | None = None  # None: each partition sends it
    pid: int = 0  # the process that it is private to


class Hotplug(NamedTuple):
    """A card came, went or changed drivers; or, with neither card, KFD's device did."""

    before: Device | None
    after: Device | None
    ports: Mapping[PciAddress, Port]  # those above either card
    kfd_added: bool = False
    changed: Mapping[str, str] = {}  # with these, the card only sent a "change" event


class State(NamedTuple):
    """Its shape is which cards, nodes and device files there are. The rest is activity, which moves often."""

    profile: Profile
    era: Era
    release: str  # uname -r
    numa: tuple[NumaNode, ...]
    ports: dict[PciAddress, Port]
    devices: dict[PciAddress, Device]  # in probe order
    access: Access  # with `gpus` as the profile or the last change gave it
    granted_minors: frozenset[int] | None = None  # render minors the device cgroup allows; None without one
    driver_loaded: bool = False
    has_kfd: bool = False  # /sys/class/kfd and /dev/kfd exist
    has_topology: bool = False
    kfd_locked: bool = False  # a removal took KFD's lock, and nothing gives it back
    nodes: tuple[Node, ...] = ()
    departed: tuple[Node, ...] = ()  # removed nodes that an old kernel's links still point at
    generation_id: int = 0
    next_simd_id: int = 0
    late_overrides: frozenset[int] = frozenset()  # positions of `after_reads` overrides now in effect
    idle_overrides: tuple[IdleOverride, ...] = ()
    shape: int = 0  # rises when anything above changes, but for a device's readings, faults and settings
    log: History[LogRecord] = History()  # a record's sequence number is its position
    log_cleared: int = 0  # syslog(2) shows records from this one on
    log_consumed: int = 0  # bytes that its destructive read has taken
    processes: Mapping[int, Process] = {}  # by pid
    clients: Mapping[int, Client] = {}  # by number
    clients_opened: int = 0
    owner_pids: frozenset[int] = frozenset()  # of the processes and clients
    inodes: Mapping[str, Mapping[str, Any]] = {}  # by path: what chmod and its kin have set
    triggers: tuple[Trigger, ...] = ()
    timeline: tuple[Timed, ...] = ()  # what is still to come, earliest first
    overtaken: tuple[str, ...] = ()  # changes that waited, and were impossible when their turn came
    failures: tuple[Failure, ...] = ()
    name: str | None = None  # the machine's
    launches: tuple[LaunchRecord, ...] = ()
    uptime: Uptime = Uptime()
    smi_events: History[SmiEvent] = History()
    hotplugs: History[Hotplug] = History()

    def granted(self, render_minor: int) -> bool:
        return self.granted_minors is None or render_minor in self.granted_minors
