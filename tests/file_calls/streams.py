"""Python's file objects."""

import io
import os
from pathlib import Path

from tests.file_calls.steps import after_close, descriptor, raw, shape, stream, whole

STREAM_CALLS = {
    "open text": lambda at: stream(
        Path(at.file),
        lambda f: (type(f), type(f.buffer), f.name, f.mode, f.buffer.mode, f.encoding, f.isatty()),
    ),
    "open bytes": lambda at: stream(
        at.file, lambda f: (f.readable(), f.writable(), f.seekable(), repr(f)), "rb"
    ),
    "open unbuffered": lambda at: stream(at.file, lambda f: (isinstance(f, io.FileIO), f.closefd), "rb", 0),
    "lines": lambda at: stream(at.file, list, encoding="ascii") == [whole(at).decode()],
    "read, seek, read": lambda at: stream(
        at.file, lambda f: (f.read(), f.seek(0), f.read())[::2] == (whole(at),) * 2, "rb"
    ),
    "fileno": lambda at: stream(
        at.file, lambda f: (f.read(1) + os.read(f.fileno(), 99)) == whole(at), "rb", 0
    ),
    "fdopen": lambda at: stream(
        os.open(at.file, os.O_RDONLY), lambda f: f.read() == whole(at), "rb", opens=os.fdopen
    ),
    "keep the descriptor": lambda at: descriptor(
        at.file, lambda fd: (stream(fd, lambda f: f.name == fd, closefd=False), os.read(fd, 99) == whole(at))
    ),
    "an opener": lambda at: descriptor(
        at.folder,
        lambda fd: stream(
            "dev", lambda f: (f.name, shape(os.fstat(f.fileno()))), opener=lambda *a: os.open(*a, dir_fd=fd)
        ),
    ),
    "FileIO": lambda at: raw(at.file, lambda f: (f.read() == whole(at), f.mode, isinstance(f, io.RawIOBase))),
    "FileIO on what is missing": lambda at: io.FileIO(at.missing),
    "open a folder": lambda at: stream(at.folder, list),
    "open what is missing": lambda at: stream(Path(at.missing), list),
    "a bad mode": lambda at: stream(at.file, list, "rz"),
    "bytes with an encoding": lambda at: stream(at.file, list, "rb", encoding="ascii"),
    "an unknown encoding": lambda at: stream(at.file, list, encoding="nonsense"),
    "unbuffered text": lambda at: stream(at.file, list, "r", 0),
    "closefd with a name": lambda at: stream(at.file, list, closefd=False),
    "write to a reader": lambda at: stream(at.file, lambda f: f.write("")),
    "read after close": lambda at: stream(at.file, lambda f: after_close(f).read()),
    "fileno after close": lambda at: stream(at.file, lambda f: after_close(f).fileno()),
}
