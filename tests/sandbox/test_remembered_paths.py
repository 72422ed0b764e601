"""Paths that led to the host are remembered. So these ask twice, change something, and ask again."""

import mmap
import os
import pathlib

import fakekfd
from tests.sandbox.harness import TOPOLOGY, inside, needs_sandbox, talking_to
from tests.sandbox.probes import failure, read

pytestmark = needs_sandbox


@inside()
def test_a_file_that_becomes_a_link_into_the_machine(folder):
    name = pathlib.Path(folder, "name")
    name.write_text("host")
    assert read(name) == read(name) == "host"
    name.unlink()
    name.symlink_to(f"{TOPOLOGY}/nodes/0/gpu_id")
    assert read(name) == "0\n"


@inside()
def test_a_folder_that_becomes_a_link_into_the_machine(folder):
    above = pathlib.Path(folder, "above")
    (above / "nodes").mkdir(parents=True)
    assert failure(os.stat, above / "nodes/0") == failure(os.stat, above / "nodes/0") == "ENOENT"
    above.rename(f"{folder}/moved")
    above.symlink_to(TOPOLOGY)
    assert (above / "nodes/0").is_dir()
    assert (above / "nodes/1").is_dir()  # a new name in a known folder


def test_a_link_that_another_process_turns_to_the_machine(tmp_path):
    (tmp_path / "file").write_text("host\n")
    (link := tmp_path / "link").symlink_to("file")
    script = 'while read _; do read line < "$0"; echo "$line"; done'
    with fakekfd.patch("b550-3gpu"), talking_to(["sh", "-c", script, link]) as shell:

        def ask():
            print(file=shell.stdin)
            return shell.stdout.readline()

        assert ask() == ask() == "host\n"
        link.unlink()
        link.symlink_to(f"{TOPOLOGY}/nodes/0/gpu_id")
        assert ask() == "0\n"


@inside()
def test_a_descriptor_that_becomes_a_fake_file():
    number = os.open("/etc/passwd", os.O_RDONLY)
    names = [f"/proc/self/fd/{number}", f"/dev/fd/{number}", f"/proc/{os.getpid()}/fd/{number}"]
    assert {os.stat(name).st_rdev for name in names * 2} == {0}
    os.dup2(os.open("/dev/kfd", os.O_RDWR), number)
    assert {os.stat(name).st_rdev for name in names} == {os.stat("/dev/kfd").st_rdev}


@inside()
def test_a_working_folder_that_becomes_a_fake_one():
    os.chdir("/")
    assert os.stat("/proc/self/cwd") == os.stat("/proc/self/cwd")
    os.chdir(f"{TOPOLOGY}/nodes")
    assert os.stat("/proc/self/cwd").st_ino == os.stat(f"{TOPOLOGY}/nodes").st_ino


@inside()
def test_proc_self_is_each_process_own():
    before = read("/proc/self/maps") + read("/proc/self/maps")
    if os.fork() == 0:
        with open("/dev/shm/rocm_smi_mine", "w+b") as file:
            file.truncate(4096)
            mapped = mmap.mmap(file.fileno(), 0)
        os._exit(" /dev/shm/rocm_smi_mine" not in read("/proc/self/maps") or mapped.closed)
    assert (os.wait()[1], "rocm_smi_mine" in before) == (0, False)
