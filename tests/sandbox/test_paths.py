"""Finding one's way on the fake machine works as on sysfs, and shows nothing of the host's GPUs."""

import ctypes
import mmap
import os
import stat
import struct
from pathlib import Path

import fakekfd
from tests.sandbox.harness import CARD, REAL_TOPOLOGY, TOPOLOGY, inside, needs_sandbox, output
from tests.sandbox.probes import AT_FDCWD, failure, libc, present, read, syscall

pytestmark = needs_sandbox
B550 = fakekfd.load("b550-3gpu")


def test_a_shell_moves_through_links_and_back_to_the_host():
    lines = output(
        B550,
        f"cd {TOPOLOGY}; pwd; pwd -P; /bin/pwd -P; readlink /proc/self/cwd; realpath nodes/../nodes/1;"
        "cd -P ../..; pwd; cd -P ../../../..; pwd; cd -P /sys/class/kfd; head -c4 ../../../etc/passwd",
    )
    assert lines.split() == [
        *(TOPOLOGY, REAL_TOPOLOGY, REAL_TOPOLOGY, REAL_TOPOLOGY, f"{REAL_TOPOLOGY}/nodes/1"),
        *("/sys/devices/virtual/kfd", "/", "root"),
    ]


def test_find_grep_and_cp_see_what_render_writes(tmp_path):
    B550.render(tmp_path / "machine")
    top = tmp_path / "machine" / REAL_TOPOLOGY[1:]
    rendered = {str(path.relative_to(top)): path for path in top.rglob("*")}
    found = output(B550, f"find {TOPOLOGY}/ -xdev -mindepth 1 -printf '%P\\n'").split()
    assert sorted(found) == sorted(rendered)
    lines = [f"./{name}:{line}" for name, path in rendered.items() if path.is_file() for line in _lines(path)]
    assert sorted(output(B550, "grep -r '' .", cwd=TOPOLOGY).splitlines()) == sorted(lines)
    output(B550, f"cp -r {TOPOLOGY} copy && diff -r copy {top}", cwd=tmp_path)


def _lines(path):
    return path.read_text().splitlines()


@inside("mi300x-8")
def test_listings_come_in_the_order_of_sysfs():
    assert os.listdir(f"{TOPOLOGY}/nodes") == list("7531864209")
    folder = os.open(f"{TOPOLOGY}/nodes", os.O_RDONLY)
    buffer = ctypes.create_string_buffer(48)
    for call, name_at in present(getdents64=19, getdents=18):  # two entries at a time
        os.lseek(folder, 0, os.SEEK_SET)
        names = b""
        while syscall(call, os.dup(folder), buffer, 48):
            names += (buffer.raw[name_at : name_at + 2] + buffer.raw[24 + name_at : 26 + name_at]).replace(
                b"\0", b""
            )
        assert names == b"...7531864209"
    os.lseek(folder, 0, os.SEEK_SET)
    assert failure(syscall, "getdents64", folder, buffer, 8) == "EINVAL"
    for entry in os.scandir("/sys/class/kfd/kfd"):
        status = entry.stat(follow_symlinks=False)
        assert (entry.inode(), entry.is_symlink()) == (status.st_ino, stat.S_ISLNK(status.st_mode))


@inside()
def test_shared_folders_list_both_sides():
    assert {"kfd", "dri", "kmsg", "null", "pts"} <= set(os.listdir("/dev"))
    assert {"kfd", "drm", "net"} <= set(os.listdir("/sys/class"))
    names = os.listdir("/proc")
    assert {"modules", "self", str(os.getpid())} <= set(names)
    assert len(names) == len(set(names))
    assert "kmsg" not in names


@inside()
def test_folder_descriptors():
    folder = os.open(TOPOLOGY, os.O_RDONLY | os.O_DIRECTORY)
    assert os.read(os.open("nodes/0/gpu_id", os.O_RDONLY, dir_fd=folder), 9) == b"0\n"
    assert os.readlink("../subsystem", dir_fd=folder) == "../../../../class/kfd"
    assert os.stat("../" * 6 + "etc", dir_fd=folder).st_ino == os.stat("/etc").st_ino
    assert os.path.samestat(os.stat("class/kfd/kfd/topology", dir_fd=os.open("/sys", 0)), os.fstat(folder))
    assert read(f"/proc/self/fd/{folder}/nodes/0/gpu_id") == "0\n"
    assert failure(os.read, folder, 1) == "EISDIR"
    os.fchdir(folder)
    assert os.getcwd() == REAL_TOPOLOGY
    assert failure(syscall, "getcwd", ctypes.create_string_buffer(8), 8) == "ERANGE"
    link = os.open("/sys/class/kfd/kfd", os.O_PATH | os.O_NOFOLLOW)
    assert stat.S_ISLNK(os.fstat(link).st_mode)
    assert os.readlink("", dir_fd=link) == "../../devices/virtual/kfd/kfd"


@inside()
def test_proc_names_no_backing_file():
    for path in (REAL_TOPOLOGY, f"{REAL_TOPOLOGY}/generation_id", "/proc/cpuinfo", "/dev/kmsg", "/dev/kfd"):
        descriptor = os.open(path, os.O_RDONLY)
        for folder in ("/proc/self/fd", "/dev/fd", "/proc/thread-self/fd", f"/proc/{os.getpid()}/fd"):
            assert os.readlink(f"{folder}/{descriptor}") == path
        assert os.path.samestat(os.stat(f"/dev/fd/{descriptor}"), os.stat(path))
    with mmap.mmap(os.open("/dev/kfd", os.O_RDWR), 4096):
        maps = read("/proc/self/maps")
    assert " /dev/kfd\n" in maps
    assert "fakekfd-sandbox" not in maps


@inside()
def test_host_links_and_detours_lead_in(folder):
    os.chdir(folder)
    os.symlink("/etc", "turns")
    assert os.stat("turns/passwd") == os.stat("turns/passwd")
    os.unlink("turns")
    os.symlink(TOPOLOGY, "turns")
    os.symlink(os.path.relpath("/dev/kfd"), "device")
    os.symlink("loop", "loop")
    up = "../" * folder.count("/")
    starts = ("turns", f"{folder}/turns", f"/proc/self/root{TOPOLOGY}", "/proc/self/cwd/turns", up + TOPOLOGY)
    for start in (*starts, f"/etc/..{TOPOLOGY}", f"//.{TOPOLOGY}//", "turns/../topology"):
        assert read(f"{start}/nodes/0/gpu_id") == "0\n", start
    assert failure(os.stat, "turns/passwd") == "ENOENT"
    assert stat.S_ISCHR(os.stat("device").st_mode)
    assert stat.S_ISLNK(os.lstat("device").st_mode)
    assert failure(os.stat, "loop") == "ELOOP"


@inside()
def test_what_is_remembered_of_a_path_does_not_outlast_a_change(folder):
    os.chdir(folder)
    os.mkdir("real")
    paths = ("later/../link/nodes", "real/../link/nodes", "/proc/self/cwd/link/nodes")
    assert {failure(os.stat, path) for path in paths * 2} == {"ENOENT"}
    os.mkdir("later")
    os.symlink(TOPOLOGY, "link")
    assert {os.stat(path) for path in paths * 2} == {os.stat(f"{TOPOLOGY}/nodes")}
    os.unlink("link")
    assert {failure(os.stat, path) for path in paths} == {"ENOENT"}
    descriptor = os.open("/etc/passwd", os.O_RDONLY)
    assert os.stat(f"/dev/fd/{descriptor}") == os.stat(f"/dev/fd/{descriptor}") == os.stat("/etc/passwd")
    os.dup2(os.open("/dev/kfd", os.O_RDONLY), descriptor)
    assert os.stat(f"/dev/fd/{descriptor}") == os.stat("/dev/kfd")


@inside()
def test_stat_in_all_its_forms():
    expected = {
        f"{TOPOLOGY}/generation_id": (stat.S_IFREG | 0o444, 4096, 0),
        f"{TOPOLOGY}/nodes/1/caches/0/properties": (stat.S_IFREG | 0o444, 4096, 0),
        f"{TOPOLOGY}/nodes": (stat.S_IFDIR | 0o755, 0, 0),
        "/proc/cpuinfo": (stat.S_IFREG | 0o444, 0, 0),
        "/dev/dri/renderD128": (stat.S_IFCHR | 0o660, 0, os.makedev(226, 128)),
        "/dev/kmsg": (stat.S_IFCHR | 0o644, 0, os.makedev(1, 11)),
    }
    buffer, known = ctypes.create_string_buffer(256), ctypes.create_string_buffer(256)
    for path, facts in expected.items():
        descriptor = os.open(path, os.O_RDONLY)
        for status in (os.stat(path), os.lstat(path), os.fstat(descriptor)):
            assert (status.st_mode, status.st_size, status.st_rdev, status.st_uid) == (*facts, 0), path
        libc.fstat(descriptor, known)
        for call, first in present(stat=path.encode(), fstat=descriptor, lstat=path.encode()):
            syscall(call, first, buffer)
            assert buffer.raw[:128] == known.raw[:128]
        for place in ((AT_FDCWD, path.encode(), 0), (descriptor, b"", 0x1000)):
            syscall("statx", *place, 0x7FF, buffer)
            mode, inode, size, major, minor = struct.unpack_from("28xH2xQQ80xII", buffer)
            assert (mode, size, os.makedev(major, minor), inode) == (*facts, status.st_ino)
    assert os.stat(f"{TOPOLOGY}/nodes").st_nlink == 2 + 2
    assert os.stat(TOPOLOGY).st_dev == os.stat("/sys").st_dev
    for path, target in ((TOPOLOGY.encode(), 8), (8, buffer)):
        assert failure(syscall, "newfstatat", AT_FDCWD, path, target, 0) == "EFAULT"


@inside()
def test_statfs_and_extended_attributes():
    buffer = ctypes.create_string_buffer(120)
    for path, magic in ((TOPOLOGY, 0x62656572), ("/proc/modules", 0x9FA0), ("/dev/dri", 0x01021994)):
        for call, first in present(statfs=path.encode(), fstatfs=os.open(path, os.O_RDONLY)):
            syscall(call, first, buffer)
            assert struct.unpack_from("Q", buffer) == (magic,)
    assert os.listxattr(TOPOLOGY) == os.listxattr(os.open(TOPOLOGY, os.O_RDONLY)) == []
    assert failure(os.getxattr, TOPOLOGY, "security.selinux") == "ENODATA"
    assert failure(os.listxattr, f"{TOPOLOGY}/absent") == "ENOENT"


@inside()
def test_errors_of_the_walk_and_of_open():
    file = f"{TOPOLOGY}/generation_id"
    for path, flags, error in (
        (f"{TOPOLOGY}/absent", 0, "ENOENT"),
        (f"{TOPOLOGY}/absent/../nodes", 0, "ENOENT"),
        (f"{file}/", 0, "ENOTDIR"),
        (f"{file}/..", 0, "ENOTDIR"),
        (file, os.O_DIRECTORY, "ENOTDIR"),
        (f"{TOPOLOGY}/{'x' * 256}", 0, "ENOENT"),
        (f"{TOPOLOGY}{'/.' * 2100}", 0, "ENAMETOOLONG"),
        (f"{TOPOLOGY}{'/.' * 1000}", 0, None),
        ("/sys/class/kfd/kfd", os.O_NOFOLLOW, "ELOOP"),
        (TOPOLOGY, os.O_WRONLY, "EISDIR"),
        (file, os.O_WRONLY, "EACCES"),
        (file, os.O_CREAT | os.O_EXCL, "EEXIST"),
        (f"{CARD}/remove", os.O_RDONLY, "EACCES"),
    ):
        assert failure(os.open, path, flags) == error, (path, flags)
    assert failure(os.chdir, file) == "ENOTDIR"
    assert failure(os.readlink, file) == "EINVAL"
    assert failure(os.execv, file, ["x"]) == "EACCES"
    assert failure(mmap.mmap, os.open(file, os.O_RDONLY), 1, prot=mmap.PROT_READ) == "ENODEV"
    assert [os.access(file, mode) for mode in (os.F_OK, os.R_OK, os.X_OK)] == [True, True, False]


@inside()
def test_openat2_keeps_its_limits():
    def openat2(folder, path, resolve=0):
        return syscall(
            "openat2", os.open(folder, os.O_PATH), path.encode(), struct.pack("3Q", 0, 0, resolve), 24
        )

    assert os.read(openat2(TOPOLOGY, "nodes/0/gpu_id", 8), 9) == b"0\n"
    assert os.read(openat2(TOPOLOGY, "/../nodes/0/gpu_id", 16), 9) == b"0\n"
    assert failure(openat2, TOPOLOGY, "../dev", 8) == "EXDEV"
    assert failure(openat2, "/", TOPOLOGY, 4) == "ELOOP"


@inside("no-driver")
def test_what_the_machine_lacks_is_absent():
    for path in ("/dev/kfd", "/sys/class/kfd", "/sys/module/amdgpu", "/proc/kmsg", "/proc/bus/pci"):
        assert not os.path.lexists(path), path
        assert os.path.basename(path) not in os.listdir(os.path.dirname(path))


def test_the_hosts_pci_devices_are_invisible():
    machine = fakekfd.load("b550-3gpu")
    with machine.patch(subprocesses="real"):
        expected = sorted(os.listdir("/sys/bus/pci/devices"))
    found = output(machine, "find /sys/devices -name vendor -path '*/pci*' -printf '%h\\n'").split()
    assert sorted(os.path.basename(path) for path in found) == expected


def test_the_hosts_network_devices_still_work(require):
    devices = require(
        [path for path in Path("/sys/class/net").iterdir() if path.is_symlink()], "a network device"
    )
    for device in devices:
        script = (
            f"cat {device}/ifindex $(realpath {device})/ifindex; cd -P {device};"
            "cat $(/bin/pwd)/ifindex ifindex; realpath subsystem"
        )
        assert output(B550, script) == (device / "ifindex").read_text() * 4 + "/sys/class/net\n"


def test_the_rest_of_the_host_still_works():
    script = "cat /proc/self/cgroup; ls /sys/fs/cgroup; head -c3 /dev/zero; echo b | cat /dev/stdin"
    assert output(B550, script) == os.popen(script).read()
