"""Every kind of program sees the machine, and signals disturb none of its calls."""

import errno
import fcntl
import os
import select
import signal
import struct
import subprocess
import threading
import time
from pathlib import Path

import pytest

import fakekfd
from tests.sandbox.harness import SLOWDOWN, TOPOLOGY, inside, needs_sandbox, output
from tests.sandbox.probes import AT_FDCWD, failure, libc, read, syscall

pytestmark = needs_sandbox
B550 = fakekfd.load("b550-3gpu")
GPU_ID = f"{TOPOLOGY}/nodes/1/gpu_id"
# A 32-bit program that exits with status 7: its ELF machine, flags and code
EXIT_7 = {
    "x86_64": (3, 0, "b801000000 bb07000000 cd80"),
    "aarch64": (40, 5 << 24, "0700a0e3 0170a0e3 000000ef"),
}


def test_the_whole_tree_of_processes_with_an_empty_environment():
    script = f"(setsid sh -c 'env -i /bin/cat {GPU_ID}' & wait) | cat; echo $(cat {GPU_ID})"
    assert output(B550, script, env={}) == f"{B550.gpus[0].gpu_id}\n" * 2
    assert output(B550, ["env"], env={}) == "FAKEKFD_TRUTH=/dev/fakekfd/truth.json\n"


def test_a_static_program(program):
    busybox = program("busybox")
    script = f"cd {TOPOLOGY}/nodes; {busybox} cat 1/gpu_id; {busybox} ls; {busybox} dmesg"
    assert output(B550, [busybox, "sh", "-c", script]) == f"{B550.gpus[0].gpu_id}\n0\n1\n{B550.dmesg}"


@pytest.mark.exhaustive
def test_500_goroutines(program, tmp_path):
    source = Path(__file__).with_name("goroutines.go")
    subprocess.run([program("go"), "build", "-o", tmp_path / "read", source], check=True)
    assert output(B550, [tmp_path / "read", GPU_ID]) == f'map["{B550.gpus[0].gpu_id}\\n" <nil>:500]\n'


@inside()
def test_busy_threads_starve_no_other():
    done, seen = threading.Event(), set()

    def poll():
        while not done.is_set():
            seen.add(read(f"{TOPOLOGY}/generation_id"))

    threads = [threading.Thread(target=poll) for _ in range(8)]
    for thread in threads:
        thread.start()
    for _ in range(50):
        assert sorted(os.listdir(f"{TOPOLOGY}/nodes")) == ["0", "1"]
    done.set()
    for thread in threads:
        thread.join()
    assert seen == {"2\n"}


@inside()
def test_exec_from_a_thread_and_by_descriptor():
    shell = os.open("/bin/sh", os.O_RDONLY)
    threading.Thread(target=os.execve, args=(shell, ["sh", "-c", f"test $(cat {GPU_ID}) -gt 0"], {})).start()
    time.sleep(60)
    raise AssertionError("exec failed")


@inside()
def test_no_call_fails_under_a_timer_signal():
    import ctypes

    rings, buffer = [], ctypes.create_string_buffer(4096)
    signal.signal(signal.SIGALRM, lambda *_: rings.append(1))
    signal.setitimer(signal.ITIMER_REAL, 0.001 * SLOWDOWN, 0.001 * SLOWDOWN)
    for _ in range(60):  # raw calls, because Python's own retry after EINTR
        for path in (f"{TOPOLOGY}/generation_id", "/sys/devices/system/cpu/online", "/etc/passwd"):
            syscall("newfstatat", AT_FDCWD, path.encode(), buffer, 0)
            descriptor = syscall("openat", AT_FDCWD, path.encode(), 0)
            size = syscall("read", descriptor, buffer, 9)
            assert buffer.raw[:size].startswith((b"2\n", b"0-15\n", b"root"))
            os.close(descriptor)
        folder = syscall("openat", AT_FDCWD, TOPOLOGY.encode(), 0)
        assert syscall("getdents64", folder, buffer, 4096) == 24 + 24 + 32 + 40 + 40
        os.close(folder)
    signal.setitimer(signal.ITIMER_REAL, 0)
    assert rings
    assert signal.pthread_sigmask(signal.SIG_BLOCK, ()) == set()


@inside()
def test_only_a_handled_signal_interrupts_a_wait():
    poller, events = select.epoll(), bytes(16)
    signal.signal(signal.SIGALRM, signal.SIG_IGN)
    signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
    start = time.monotonic()
    assert syscall("epoll_pwait", poller.fileno(), events, 1, 100, 0, 8) == 0
    assert time.monotonic() - start >= 0.1
    signal.signal(signal.SIGALRM, lambda *_: None)
    assert failure(syscall, "epoll_pwait", poller.fileno(), events, 1, 60_000, 0, 8) == "EINTR"
    signal.setitimer(signal.ITIMER_REAL, 0)


@inside()
def test_a_handled_signal_ends_a_wait_among_ignored_ones():
    """SIGCHLD, which is ignored, is taken before SIGWINCH."""
    poller, events, everything = select.epoll(), bytes(16), signal.valid_signals()
    signal.signal(signal.SIGWINCH, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_BLOCK, everything)
    for _ in range(3):
        for number in (signal.SIGCHLD, signal.SIGWINCH):
            os.kill(os.getpid(), number)
        assert failure(syscall, "epoll_pwait", poller.fileno(), events, 1, 5000, bytes(8), 8) == "EINTR"
        os.kill(os.getpid(), signal.SIGCHLD)
        assert syscall("epoll_pwait", poller.fileno(), events, 1, 10, bytes(8), 8) == 0


@inside()
def test_a_handler_ends_the_hosts_own_waits(folder):
    def ring(*_):
        signal.setitimer(signal.ITIMER_REAL, 0)
        raise InterruptedError(errno.EINTR, "rung")

    holder, waiter = (os.open(f"{folder}/lock", os.O_CREAT | os.O_RDWR) for _ in range(2))
    fcntl.fcntl(holder, fcntl.F_OFD_SETLK, struct.pack("h30x", fcntl.F_WRLCK))
    os.mkfifo(f"{folder}/fifo")
    signal.signal(signal.SIGALRM, ring)
    for wait in (
        (fcntl.lockf, waiter, fcntl.LOCK_EX),
        (os.open, f"{folder}/fifo", os.O_RDONLY),
        (os.read, os.pipe()[0], 1),
        (select.poll().poll,),
        (signal.pause,),
    ):
        signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
        assert failure(*wait) == "EINTR"


@inside()
def test_a_child_can_be_stopped_and_continued():
    assert failure(os.wait) == "ECHILD"  # the supervisor is nobody's child here
    child = os.posix_spawnp("sleep", ["sleep", "60"], os.environ)
    os.kill(child, signal.SIGSTOP)
    assert os.WSTOPSIG(os.waitpid(child, os.WUNTRACED)[1]) == signal.SIGSTOP
    os.kill(child, signal.SIGCONT)
    assert os.WIFCONTINUED(os.waitpid(child, os.WCONTINUED)[1])
    os.kill(child, signal.SIGTERM)
    assert os.WTERMSIG(os.wait()[1]) == signal.SIGTERM


@inside()
def test_spawning_grows_no_memory_in_the_parent():
    def size_after_spawns():
        for _ in range(15):
            subprocess.run(["true"], cwd=TOPOLOGY)  # with vfork, the child's chdir runs in this memory
        return int(read("/proc/self/statm").split()[0]) * os.sysconf("SC_PAGESIZE")

    assert -size_after_spawns() + size_after_spawns() < 10 << 20


@inside()
def test_ways_around_the_supervisor_are_closed():
    assert libc.prctl(4, 0, 0, 0, 0) == 0  # PR_SET_DUMPABLE
    assert read(f"{TOPOLOGY}/generation_id") == "2\n"
    assert failure(syscall, "io_uring_setup", 1, bytes(120)) == "ENOSYS"
    assert failure(syscall, "delete_module", b"no-such-module", 0) == "EPERM"


@pytest.mark.exhaustive
@inside()
def test_hundreds_of_gpu_users_that_end_together_are_all_freed():
    """With so many descriptors to look through, the supervisor puts some of its looks off."""
    (go, hold), (heard, ready), users = os.pipe(), os.pipe(), "/sys/class/kfd/kfd/proc"
    for _ in range(200):
        os.dup(go)
    for _ in range(300):
        if not os.fork():
            os.close(hold)
            os.open("/dev/kfd", os.O_RDWR)
            os.write(ready, b"x")
            os._exit(len(os.read(go, 1)))
        os.read(heard, 1)
    assert len(os.listdir(users)) == 300
    os.close(hold)
    assert {os.wait()[1] for _ in range(300)} == {0}
    for _ in range(600 * SLOWDOWN):
        if os.listdir(users):
            time.sleep(0.05)
    assert os.listdir(users) == []


def test_a_32_bit_program_is_stopped_rather_than_shown_the_host(tmp_path):
    cpu, flags, code = EXIT_7[os.uname().machine]
    base, code_at = 0x10000, 52 + 32
    header = struct.pack(
        "16s2H5I6H", b"\x7fELF\1\1\1", 2, cpu, 1, base + code_at, 52, 0, flags, 52, 32, 1, 0, 0, 0
    )
    segment = struct.pack("8I", 1, 0, base, base, code_at + 12, code_at + 12, 5, base)
    (tmp_path / "exit").write_bytes(header + segment + bytes.fromhex(code))
    (tmp_path / "exit").chmod(0o755)
    if subprocess.run("./exit", shell=True, cwd=tmp_path, stderr=subprocess.DEVNULL).returncode != 7:
        pytest.skip("this kernel runs no 32-bit programs")
    result = B550.run([tmp_path / "exit"], capture_output=True, text=True)
    assert result.returncode == -signal.SIGKILL
    assert "only 64-bit programs" in result.stderr


def test_a_program_that_drops_root_still_sees_the_machine(program):
    drop = [program("setpriv"), "--reuid=65534", "--clear-groups", "--regid=65534"] * (os.geteuid() == 0)
    script = f"cd {TOPOLOGY}; cat nodes/1/gpu_id; ls nodes; echo a > /dev/shm/hsakmt_a; cat /dev/shm/hsakmt_a"
    assert output(B550, [*drop, "sh", "-c", script]).split() == [str(B550.gpus[0].gpu_id), "0", "1", "a"]
