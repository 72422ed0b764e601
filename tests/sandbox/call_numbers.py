"""The calls that tests make by number. test_architectures.py checks these against the kernel's headers."""

import os

CPUS = ("x86_64", "aarch64")
BY_CPU = {
    "delete_module": (176, 106),
    "epoll_pwait": (281, 22),
    "fstat": (5, 80),
    "fstatfs": (138, 44),
    "get_mempolicy": (239, 236),
    "getcwd": (79, 17),
    "getdents": (78, None),
    "getdents64": (217, 61),
    "io_uring_setup": (425, 425),
    "ioctl": (16, 29),
    "lstat": (6, None),
    "mbind": (237, 235),
    "mmap": (9, 222),
    "mount": (165, 40),
    "newfstatat": (262, 79),
    "openat": (257, 56),
    "openat2": (437, 437),
    "process_vm_readv": (310, 270),
    "ptrace": (101, 117),
    "read": (0, 63),
    "sched_getaffinity": (204, 123),
    "seccomp": (317, 277),
    "set_mempolicy": (238, 237),
    "setns": (308, 268),
    "stat": (4, None),
    "statfs": (137, 43),
    "statx": (332, 291),
    "syslog": (103, 116),
    "unshare": (272, 97),
}


def numbers_on(cpu):
    return {name: number for name, row in BY_CPU.items() if (number := row[CPUS.index(cpu)]) is not None}


NUMBERS = numbers_on(os.uname().machine) if os.uname().machine in CPUS else {}
