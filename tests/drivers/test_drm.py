"""Expected values are the rules of drm_ioctl.c, amdgpu_kms.c and amdgpu_ctx.c, or what sysfs says."""

import ctypes
import errno
from ctypes import c_uint32, c_uint64

import pytest

from fakekfd.uapi import drm, drm_mode
from fakekfd.uapi.ioctl import READ, WRITE, request
from tests.drivers.caller import Caller, fails_with

RENDER = "/dev/dri/renderD128"


def version_of(caller, path):
    """As libdrm asks: once for the lengths, once for the text."""
    device = caller.open(path)
    version = caller.ioctl(device, drm.VERSION, drm.Version())
    texts = [
        ctypes.create_string_buffer(size) for size in (version.name_len, version.date_len, version.desc_len)
    ]
    version.name, version.date, version.desc = map(ctypes.addressof, texts)
    caller.ioctl(device, drm.VERSION, version)
    return version.version_major, version.version_minor, *(text.raw.decode() for text in texts)


@pytest.mark.parametrize(
    ("card", "kernel", "expected"),
    [
        ("vega64", "6.1", (3, 49, "amdgpu", "20150101", "AMD GPU")),
        ("vega64", "6.12", (3, 61, "amdgpu", "0", "AMD GPU")),
        ("r9-290x", "6.1", (2, 50, "radeon", "20080528", "ATI Radeon")),
    ],
)
def test_version(card, kernel, expected):
    assert version_of(Caller(card, kernel=kernel), RENDER) == expected


@pytest.mark.parametrize(("card", "name"), [("rtx4090", "nvidia-drm"), ("uhd770", "i915"), ("aspeed", "ast")])
def test_other_vendors_give_their_name_and_no_amdgpu_answers(card, name):
    caller = Caller(card, kernel="6.1")
    assert version_of(caller, "/dev/dri/card0")[2] == name
    with fails_with(errno.EINVAL):
        caller.info(caller.open("/dev/dri/card0"), drm.INFO_ACCEL_WORKING, c_uint32())


def test_version_cuts_text_to_the_buffer():
    caller, name = Caller("vega64"), ctypes.create_string_buffer(b"......")
    version = caller.ioctl(
        caller.open(RENDER), drm.VERSION, drm.Version(name_len=3, name=ctypes.addressof(name))
    )
    assert (name.value, version.name_len) == (b"amd...", 6)


def test_only_a_card_node_has_a_client_and_a_bus_id():
    caller = Caller({"model": "vega64", "pci": "0e:00.0"}, kernel="6.1")
    card, bus_id = caller.open("/dev/dri/card0"), ctypes.create_string_buffer(40)
    assert caller.ioctl(card, drm.GET_CLIENT, drm.Client()).pid == caller.process.pid
    assert caller.ioctl(card, drm.GET_UNIQUE, drm.Unique()).unique_len == 0
    caller.ioctl(card, drm.SET_VERSION, drm.SetVersion(1, 4, -1, -1))
    caller.ioctl(card, drm.GET_UNIQUE, drm.Unique(40, ctypes.addressof(bus_id)))
    assert bus_id.value == b"pci:0000:0e:00.0"
    with fails_with(errno.EACCES):
        caller.ioctl(caller.open(RENDER), drm.GET_CLIENT, drm.Client())


@pytest.mark.parametrize(
    ("call", "error", "missed"),
    [
        (request(READ, "T", 1, 8), errno.ENOTTY, []),
        (request(READ | WRITE, "d", 0x9F, 8), errno.EINVAL, []),
        (drm_mode.MODE_SETCRTC, errno.EINVAL, ["ioctl DRM_IOCTL_MODE_SETCRTC"]),
    ],
)
def test_unanswered_calls(call, error, missed):
    caller = Caller("vega64")
    with fails_with(error):
        caller.ioctl(caller.open("/dev/dri/card0"), call, drm_mode.Crtc())
    assert (caller.live.missed, caller.warnings) == (missed, [])


@pytest.mark.parametrize(
    ("kernel", "missed"), [("4.9", []), ("6.1", ["ioctl DRM_IOCTL_AMDGPU_INFO VBIOS 0x2"])]
)
def test_a_query_is_missed_only_where_linux_has_it(kernel, missed):
    caller = Caller("rx580", kernel=kernel)
    with fails_with(errno.EINVAL):
        caller.info(caller.open(RENDER), drm.INFO_VBIOS, c_uint64(), 2)
    assert caller.live.missed == missed


@pytest.mark.parametrize(("model", "khz"), [("vega64", 27000), ("radeon-vii", 25000), ("rx6600", 100000)])
def test_the_counters_rate_is_that_of_mesas_dumps(model, khz):
    caller = Caller(model)
    assert caller.info(caller.open(RENDER), drm.INFO_DEV_INFO, drm.InfoDevice()).gpu_counter_freq == khz


@pytest.mark.parametrize(
    ("model", "version"),
    [
        ("mi210", (9, 0)),
        ("renoir", (9, 0)),
        ("rx6600", (10, 0)),
        ("strix-point", (11, 0)),
        ("mi300x", (9, 4)),
    ],
)
def test_an_engine_has_its_drivers_version_and_not_the_chips(model, version):
    caller = Caller(model)
    info = caller.info(caller.open(RENDER), drm.INFO_HW_IP_INFO, drm.InfoHwIp(), drm.HW_IP_COMPUTE)
    assert (info.hw_ip_version_major, info.hw_ip_version_minor) == version


def test_firmware_versions_are_those_of_sysfs():
    caller = Caller("rx6900xt")
    for kind, name in (
        (drm.FW_GFX_ME, "me"),
        (drm.FW_GFX_MEC, "mec"),
        (drm.FW_SMC, "smc"),
        (drm.FW_VCN, "vcn"),
    ):
        path = caller.live.tree.resolve(f"/sys/class/drm/card0/device/fw_version/{name}_fw_version").path
        version = caller.info(caller.open(RENDER), drm.INFO_FW_VERSION, drm.InfoFirmware(), kind).ver
        assert version == int(caller.live.read(path), 16) > 0


@pytest.mark.parametrize("model", ["rx580", "rx6600", "rx7900gre", "mi100", "raphael"])
def test_device_info_agrees_with_kfd(model):
    caller = Caller(model)
    (gpu,) = caller.machine.gpus
    info = caller.info(caller.open(RENDER), drm.INFO_DEV_INFO, drm.InfoDevice())
    assert (info.device_id, info.cu_active_number) == (gpu.device_id, gpu.compute_units)
    assert sum(mask.bit_count() for row in info.cu_bitmap for mask in row) == gpu.compute_units
    assert bool(info.ids_flags & drm.IDS_FLAGS_FUSION) == gpu.integrated


@pytest.mark.parametrize(("kernel", "mall_size", "lanes"), [("6.1", 7, 0), ("6.12", 128 << 20, 4)])
def test_an_older_kernel_writes_less_device_info(kernel, mall_size, lanes):
    caller = Caller({"model": "rx6900xt", "slot_lanes": 4}, kernel=kernel)
    info = caller.info(caller.open(RENDER), drm.INFO_DEV_INFO, drm.InfoDevice(mall_size=7))
    assert (info.mall_size, info.pcie_num_lanes) == (mall_size, lanes)


def test_an_answer_is_cut_to_the_callers_buffer():
    caller, words = Caller("vega64"), (c_uint32 * 2)(9, 9)
    caller.ioctl(
        caller.open(RENDER), drm.AMDGPU_INFO, drm.Info(ctypes.addressof(words), 4, drm.INFO_DEV_INFO)
    )
    assert list(words) == [caller.machine.gpus[0].device_id, 9]


@pytest.mark.parametrize("card", ["rx6900xt", {"model": "rx580", "large_bar": False}, "phoenix"], ids=str)
def test_memory_and_sensors_follow_sysfs(card):
    caller = Caller(card)
    device = caller.open(RENDER)
    caller.change("set_sensors", vram_used=300 << 20, temperature=71, busy_percent=55, power=33)

    def sysfs(name):
        path = caller.live.tree.resolve(f"/sys/class/drm/renderD128/device/{name}").path
        return int(caller.live.read(path))

    def sensor(kind):
        return caller.info(device, drm.INFO_SENSOR, c_uint32(), kind).value

    heaps = caller.info(device, drm.INFO_MEMORY, drm.MemoryInfo())
    for name, heap in ("vram", heaps.vram), ("vis_vram", heaps.cpu_accessible_vram), ("gtt", heaps.gtt):
        assert (heap.total_heap_size, heap.heap_usage) == (
            sysfs(f"mem_info_{name}_total"),
            sysfs(f"mem_info_{name}_used"),
        )
    assert heaps.vram.heap_usage == 300 << 20
    assert (sensor(drm.SENSOR_GPU_TEMP), sensor(drm.SENSOR_GPU_LOAD), sensor(drm.SENSOR_GPU_AVG_POWER)) == (
        71000,
        55,
        33,
    )
    assert sensor(drm.SENSOR_GFX_SCLK) * 10**6 == sysfs("hwmon/hwmon0/freq1_input")


def test_a_partitions_node_describes_the_card_but_counts_its_own_engines():
    caller = Caller({"model": "mi300x", "partition": "qpx"})
    device = caller.open(f"/dev/dri/renderD{caller.machine.gpus[3].render_minor}")
    assert caller.info(device, drm.INFO_DEV_INFO, drm.InfoDevice()).cu_active_number == 304
    assert caller.info(device, drm.INFO_HW_IP_COUNT, c_uint32(), drm.HW_IP_COMPUTE).value == 2
    assert caller.info(device, drm.INFO_HW_IP_COUNT, c_uint32(), drm.HW_IP_DMA).value == 4
    with fails_with(errno.ENOENT):
        caller.open("/dev/dri/renderD132")


def test_a_context_sees_a_reset_begin_and_end():
    caller = Caller("vega64")
    device = caller.open(RENDER)
    context = caller.ioctl(device, drm.AMDGPU_CTX, drm.Ctx(asked=drm.CtxIn(drm.CTX_OP_ALLOC_CTX))).new_ctx_id

    def state(operation=drm.CTX_OP_QUERY_STATE2):
        return caller.ioctl(device, drm.AMDGPU_CTX, drm.Ctx(asked=drm.CtxIn(operation, ctx_id=context))).state

    assert state().flags == 0
    caller.change("hang")
    assert state().flags == drm.CTX_QUERY2_FLAGS_RESET | drm.CTX_QUERY2_FLAGS_RESET_IN_PROGRESS
    with fails_with(errno.ENOENT):
        caller.info(device, drm.INFO_SENSOR, c_uint32(), drm.SENSOR_GPU_TEMP)
    caller.change("reset")
    assert state().flags == drm.CTX_QUERY2_FLAGS_RESET | drm.CTX_QUERY2_FLAGS_VRAMLOST
    assert [state(drm.CTX_OP_QUERY_STATE).reset_status for _ in range(2)] == [drm.CTX_UNKNOWN_RESET, 0]
    assert caller.info(device, drm.INFO_VRAM_LOST_COUNTER, c_uint32()).value == 1


def test_only_a_card_with_ras_gives_its_features():
    """AMDGPU_INFO_RAS_ENABLED_UMC, SDMA, GFX and MMHUB are the first four bits."""
    caller = Caller("mi300x")
    masks = caller.info(caller.open(RENDER), drm.INFO_RAS_ENABLED_FEATURES, (c_uint32 * 2)())
    assert list(masks) == [0xF, 0xF]
    caller = Caller("rx580")
    with fails_with(errno.EINVAL):
        caller.info(caller.open(RENDER), drm.INFO_RAS_ENABLED_FEATURES, c_uint32())


def test_a_descriptor_does_not_survive_unplugging():
    caller = Caller("vega64")
    device = caller.open(RENDER)
    caller.change("unplug")
    caller.change("plug")
    with fails_with(errno.ENODEV):
        caller.ioctl(device, drm.VERSION, drm.Version())
    assert version_of(caller, RENDER)[2] == "amdgpu"


def test_the_vbios_says_what_the_log_does():
    caller = Caller("rx580")
    info = caller.info(caller.open(RENDER), drm.INFO_VBIOS, drm.InfoVbios(), drm.VBIOS_INFO)
    (line,) = (line.encode() for line in caller.machine.dmesg.splitlines() if "ATOM BIOS" in line)
    assert all(part and part in line for part in (info.vbios_pn, info.vbios_ver_str, info.date[:10]))
    assert info.name
