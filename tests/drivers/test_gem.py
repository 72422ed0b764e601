"""Buffers and sync objects. Expected values are the rules of amdgpu_gem.c and drm_syncobj.c."""

import ctypes
import errno
from ctypes import c_uint32, c_uint64

import pytest

from fakekfd.uapi import drm_gem as gem
from tests.drivers.caller import Caller, fails_with

MIB, GIB = 1 << 20, 1 << 30


class Client:
    def __init__(self, caller):
        self.caller, self.device = caller, caller.open("/dev/dri/renderD128")

    def ioctl(self, request, argument):
        return self.caller.ioctl(self.device, request, argument)

    def create(self, size, domains=gem.GEM_DOMAIN_VRAM, flags=0):
        answered = self.ioctl(gem.AMDGPU_GEM_CREATE, gem.GemCreateIn(size, 0, domains, flags))
        return c_uint32.from_buffer(answered).value

    def map(self, handle, address, size):
        self.ioctl(gem.AMDGPU_GEM_VA, gem.GemVa(handle, 0, gem.VA_OP_MAP, 0, address, 0, size))

    def sync_object(self, flags=0):
        return c_uint32(self.ioctl(gem.SYNCOBJ_CREATE, gem.SyncobjCreate(flags=flags)).handle)

    def wait(self, handle, flags=0):
        self.ioctl(gem.SYNCOBJ_WAIT, gem.SyncobjWait(ctypes.addressof(handle), 0, 1, flags))


@pytest.fixture
def client():
    return Client(Caller({"model": "rx6900xt", "sensors": {"vram_used": 0}}))


def used(client):
    live, folder = client.caller.live, "/sys/class/drm/card0/device"
    return [
        int(live.read(live.tree.resolve(f"{folder}/mem_info_{pool}_used").path)) for pool in ("vram", "gtt")
    ]


def test_buffers_count_in_whole_pages_until_they_are_closed(client):
    vram, gtt = used(client)
    first, _ = client.create(GIB + 1), client.create(MIB, gem.GEM_DOMAIN_GTT)
    assert used(client) == [vram + GIB + 4096, gtt + MIB]
    assert f"drm-memory-vram:\t{MIB + 4} KiB\n" in client.caller.handle(client.device).fdinfo()
    client.ioctl(gem.GEM_CLOSE, gem.GemClose(first))
    assert used(client) == [vram, gtt + MIB]
    with fails_with(errno.EINVAL):
        client.ioctl(gem.GEM_CLOSE, gem.GemClose(first))
    client.caller.handle(client.device).release()
    assert used(client) == [vram, gtt]


def test_what_another_client_holds_sends_a_buffer_to_gtt_and_then_fails(client):
    gtt = used(client)[1]
    Client(client.caller).create(12 * GIB)
    client.create(8 * GIB)
    assert used(client) == [12 * GIB, gtt + 8 * GIB]
    with fails_with(errno.ENOMEM):
        for _ in range(100):
            client.create(8 * GIB)


@pytest.mark.parametrize(
    ("asked", "error"),
    [
        ({"size": 0}, errno.EINVAL),
        ({"size": 1 << 63}, errno.ENOMEM),
        ({"size": MIB, "domains": 1 << 20}, errno.EINVAL),
        ({"size": MIB, "flags": 1 << 40}, errno.EINVAL),
    ],
)
def test_a_bad_buffer_is_refused(client, asked, error):
    with fails_with(error):
        client.create(**asked)


def test_every_buffer_can_be_mapped_on_a_host_with_large_pages(client):
    for _ in range(3):
        answered = client.ioctl(gem.AMDGPU_GEM_MMAP, gem.GemMmapIn(client.create(4096)))
        assert c_uint64.from_buffer(answered).value % (64 << 10) == 0


def test_a_buffer_without_cpu_access_cannot_be_mapped(client):
    with fails_with(errno.EPERM):
        client.ioctl(
            gem.AMDGPU_GEM_MMAP, gem.GemMmapIn(client.create(MIB, flags=gem.GEM_CREATE_NO_CPU_ACCESS))
        )
    with fails_with(errno.ENOENT):
        client.ioctl(gem.AMDGPU_GEM_MMAP, gem.GemMmapIn(77))


@pytest.mark.parametrize(
    ("address", "size"),
    [(0, MIB), (GIB + 1, MIB), (GIB + MIB // 2, MIB), (2 * GIB, 2 * MIB), (1 << 47, MIB)],
    ids=["reserved", "unaligned", "overlapping", "past the buffer", "in the hole"],
)
def test_a_bad_address_is_refused(client, address, size):
    handle = client.create(MIB)
    client.map(handle, GIB, MIB)
    with fails_with(errno.EINVAL):
        client.map(handle, address, size)


def test_a_wait_needs_a_fence(client):
    client.wait(client.sync_object(gem.SYNCOBJ_CREATE_SIGNALED))
    empty = client.sync_object()
    with fails_with(errno.EINVAL):
        client.wait(empty)
    with fails_with(errno.ETIME):
        client.wait(empty, gem.SYNCOBJ_WAIT_FLAGS_WAIT_FOR_SUBMIT)
    client.ioctl(gem.SYNCOBJ_SIGNAL, gem.SyncobjArray(ctypes.addressof(empty), 1))
    client.wait(empty)


@pytest.mark.parametrize("kernel", ["5.4", "6.12"])
def test_a_timeline_keeps_its_last_point(kernel):
    client = Client(Caller("vega64", kernel=kernel))
    handle, point = client.sync_object(), c_uint64(7)
    points = gem.SyncobjTimelineArray(ctypes.addressof(handle), ctypes.addressof(point), 1)
    if kernel == "5.4":
        with fails_with(errno.EOPNOTSUPP):
            client.ioctl(gem.SYNCOBJ_TIMELINE_SIGNAL, points)
        return
    client.ioctl(gem.SYNCOBJ_TIMELINE_SIGNAL, points)
    point.value = 0
    client.ioctl(gem.SYNCOBJ_QUERY, points)
    assert point.value == 7
