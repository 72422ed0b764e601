"""The kernel log through /dev/kmsg and syslog(2). The rules are those of kernel/printk/printk.c."""

import ctypes
import os
import re
import resource
import select
import signal

import pytest

import fakekfd
from tests.sandbox.harness import PATIENCE, inside, needs_sandbox, output, talking_to
from tests.sandbox.probes import failure, syscall

pytestmark = needs_sandbox
B550 = fakekfd.load("b550-3gpu")


@inside()
def test_one_record_per_read():
    log = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
    for sequence, descriptor in enumerate((log, os.dup(log), os.dup2(log, 0), log)):
        assert re.fullmatch(rb"\d,%d,\d+,-;[^\n]+\n" % sequence, os.read(descriptor, 8192))
    assert failure(os.read, log, 5) == "EINVAL"
    assert failure(os.lseek, log, 1, os.SEEK_SET) == "ESPIPE"
    assert select.select([log], [], [], 0)[0] == [log]
    os.lseek(log, 0, os.SEEK_END)
    assert select.select([log], [], [], 0)[0] == []
    assert failure(os.read, log, 8192) == "EAGAIN"
    os.lseek(log, 0, os.SEEK_SET)
    assert b"Linux version 5.11" in os.read(log, 8192)


@inside()
def test_a_blocked_read_takes_signals():
    def ring(*_):
        raise InterruptedError(4, "rang")

    log = os.open("/dev/kmsg", os.O_RDONLY)
    os.lseek(log, 0, os.SEEK_END)
    signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    assert failure(os.read, log, 8192) == "EINTR"


@inside()
def test_syslog():
    buffer = ctypes.create_string_buffer(syscall("syslog", 10, 0, 0))
    size = syscall("syslog", 3, buffer, len(buffer))
    lines = buffer.raw[:size].splitlines(keepends=True)
    assert lines[0].startswith(b"<5>[    0.000000] Linux version 5.11")
    assert syscall("syslog", 3, buffer, len(lines[-1]) + 3) == len(lines[-1])  # the newest lines that fit
    assert syscall("syslog", 2, buffer, len(lines[0])) == len(lines[0])
    assert syscall("syslog", 9, 0, 0) == size - len(lines[0])
    assert failure(syscall, "syslog", 11, 0, 0) == failure(syscall, "syslog", 3, 0, 9) == "EINVAL"


@inside(overrides={"access.dmesg": False})
def test_a_restricted_log():
    assert failure(os.open, "/dev/kmsg", os.O_RDONLY) == failure(syscall, "syslog", 10, 0, 0) == "EPERM"


def test_writes_and_clearing_stay_in_the_fake_log(program):
    dmesg = program("dmesg")
    with B550.patch(commands="real") as kfd:
        # Only what has just been shown to be the fake log is written to.
        guard = "head -n1 /dev/kmsg | grep -q 'version 5.11.0' && "
        output(
            kfd, f"{guard} {dmesg} -S | grep -q 1002:73bf && {dmesg} -C && echo '<3>from a test' > /dev/kmsg"
        )
        assert kfd.dmesg.endswith("] from a test\n")
        assert output(kfd, [dmesg, "-xt"]).split() == ["user", ":err", ":", "from", "a", "test"]


def test_a_shell_reads_records_through_redirection():
    lines = output(B550, "exec 3</dev/kmsg; head -n1 <&3; head -n1 <&3").splitlines()
    assert [line.split(",")[1] for line in lines] == ["0", "1"]


FOLLOWERS = {
    "dmesg": ["dmesg", "-w"],
    "cat": ["cat", "/dev/kmsg"],
    "select": [
        *("python3", "-uc"),
        "import os, select\nlog = os.open('/dev/kmsg', os.O_NONBLOCK)\n"
        f"while select.select([log], [], [], {PATIENCE})[0]: os.write(1, os.read(log, 8192))",
    ],
}


@pytest.mark.parametrize("name", FOLLOWERS)
def test_followers_see_new_records(name, program):
    program(FOLLOWERS[name][0])
    with B550.patch(commands="real") as kfd, talking_to(FOLLOWERS[name]) as follower:
        try:
            for _ in kfd.dmesg.splitlines():
                follower.stdout.readline()
            before = len(kfd.dmesg.splitlines())
            kfd.hang("0e:00.0")
            for line in kfd.dmesg.splitlines()[before:]:
                assert line.partition("] ")[2] in follower.stdout.readline()
        finally:
            follower.terminate()
        assert follower.wait() == -signal.SIGTERM


def test_a_program_that_raises_its_limit_can_open_more_readers():
    script = "ulimit -n 1024; for _ in {1..80}; do exec {log}</dev/kmsg || exit; done"
    output(
        B550,
        ["bash", "-c", script],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 1024)),
    )


@inside()
def test_syslog_shows_only_what_came_after_clearing():
    buffer = ctypes.create_string_buffer(1 << 18)

    def said(action):
        size = syscall("syslog", action, buffer, len(buffer))
        return buffer.raw[:size]

    whole = said(3)
    assert b"1002:73bf" in whole and b"version 5.11.0" in whole  # so the log to be cleared is not the host's
    assert (said(4), said(3)) == (whole, b"")
    log = os.open("/dev/kmsg", os.O_RDWR)
    os.write(log, b"<3>later\n")
    assert re.fullmatch(rb"<11>\[[ \d.]+\] later\n", said(3))
    os.lseek(log, 0, os.SEEK_DATA)
    assert os.read(log, 8192).endswith(b";later\n")
    assert (said(5), said(3)) == (b"", b"")
    assert said(2).startswith(whole)  # the destructive read keeps its own place


@inside(overrides={"access.root": False})
def test_a_user_may_read_the_log_and_not_clear_it():
    buffer = ctypes.create_string_buffer(1 << 18)
    size = syscall("syslog", 3, buffer, len(buffer))
    assert b"1002:73bf" in buffer.value and b"version 5.11.0" in buffer.value
    assert {failure(syscall, "syslog", action, buffer, len(buffer)) for action in (2, 4, 5, 9)} == {"EPERM"}
    assert syscall("syslog", 3, buffer, len(buffer)) == size
