"""A PM4 queue on the last GPU of this process's machine. As a script, it launches two kernels."""

import ctypes
import fcntl
import json
import mmap
import os
import struct
import time
from pathlib import Path

from fakekfd.uapi import kfd

LAUNCH = struct.pack("<10I", 0xC0037600, 0x207, 64, 1, 1, 0xC0031500, 5, 2, 1, 1)  # a grid of 320x2x1
RING_SIZE, POINTERS, FLAG = 4096, 4096, 4200


class RealQueue:
    """The ring, its two pointers and a flag lie in the process's own memory."""

    def __init__(self):
        gpu = json.loads(Path("/dev/fakekfd/truth.json").read_text())["gpus"][-1]
        self.device, gpu_id = os.open("/dev/kfd", os.O_RDWR), gpu["gpu_id"]
        render = os.open(f"/dev/dri/renderD{gpu['render_minor']}", os.O_RDWR)
        self.ioctl(kfd.ACQUIRE_VM, kfd.AcquireVmArgs(render, gpu_id))
        self.memory, self.written = mmap.mmap(-1, 8192), 0
        self.start = start = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))
        self.ioctl(kfd.SVM, kfd.SvmArgs(start, 8192))
        pointers = start + POINTERS, start + POINTERS + 8
        self.ioctl(kfd.CREATE_QUEUE, kfd.CreateQueueArgs(start, *pointers, 0, RING_SIZE, gpu_id, 0, 100))

    def ioctl(self, request, argument):
        fcntl.ioctl(self.device, request, argument)
        return argument

    def submit(self, packets):
        self.memory[self.written : self.written + len(packets)] = packets
        self.written += len(packets)
        struct.pack_into("<Q", self.memory, POINTERS, self.written // 4)

    def wait_for_flag(self):
        self.submit(struct.pack("<2IQ3I", 0xC0053C00, 0x13, self.start + FLAG, 1, 1, 0))

    def finish(self):
        """With no call to the driver."""
        while struct.unpack_from("<I", self.memory, POINTERS + 8)[0] != self.written // 4:
            time.sleep(0.001)


def launch(count=2):
    queue = RealQueue()
    queue.submit(LAUNCH * count)
    queue.finish()
    return queue


if __name__ == "__main__":
    queue = launch()
