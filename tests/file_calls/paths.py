"""Calls that name a path."""

import glob
import os
import shutil
from pathlib import Path

from tests.file_calls.steps import descriptor, entry, inside, into_file, shape, whole

PATH_CALLS = {
    "stat a file": lambda at: (shape(os.stat(at.file)), os.stat(at.file).st_nlink),
    "stat a folder": lambda at: shape(os.stat(at.folder)),
    "stat a link": lambda at: shape(os.stat(at.link)),
    "lstat a link": lambda at: shape(os.lstat(at.link)),
    "stat without following": lambda at: shape(os.stat(path=at.link, follow_symlinks=False)),
    "lstat a link with a slash": lambda at: shape(os.lstat(f"{at.link}/")),
    "a folder's links count its folders": lambda at: (
        os.stat(at.folder).st_nlink
        - sum(each.is_dir(follow_symlinks=False) for each in os.scandir(at.folder))
    ),
    "stat what is missing": lambda at: os.stat(at.missing),
    "stat a missing Path": lambda at: os.stat(Path(at.missing)),
    "stat missing bytes": lambda at: os.stat(os.fsencode(at.missing)),
    "stat below a file": lambda at: os.stat(f"{at.file}/x"),
    "stat a file with a slash": lambda at: os.stat(f"{at.file}/"),
    "climb out of what is missing": lambda at: os.stat(f"{at.missing}/../dev"),
    "a null byte": lambda at: os.stat(f"{at.file}\0"),
    "doubled slashes and dots": lambda at: shape(os.stat(f"/{at.folder}//./dev")),
    "dot-dot after a link": lambda at: os.path.samefile(f"{at.link}/../{at.name}/dev", at.file),
    "dot-dot out to the host": lambda at: os.path.samefile(f"{at.link}/../../../../../dev/null", "/dev/null"),
    "different files differ": lambda at: os.path.samefile(at.file, f"{at.folder}/uevent"),
    "no mount point": lambda at: [os.path.ismount(each) for each in (at.folder, os.path.dirname(at.folder))],
    "os.path": lambda at: [
        [
            test(path)
            for test in (os.path.exists, os.path.lexists, os.path.isfile, os.path.isdir, os.path.islink)
        ]
        for path in (at.file, at.folder, at.link, at.missing)
    ],
    "realpath": lambda at: (os.path.realpath(f"{at.link}/subsystem"), Path(at.link).resolve(strict=True)),
    "readlink": lambda at: (
        os.readlink(at.link),
        os.readlink(os.fsencode(at.link)),
        Path(at.link).readlink(),
    ),
    "readlink a file": lambda at: os.readlink(at.file),
    "readlink what is missing": lambda at: os.readlink(at.missing),
    "access": lambda at: [
        [os.access(path, mode) for mode in (os.F_OK, os.R_OK, os.X_OK)]
        for path in (at.file, at.folder, at.missing)
    ],
    "statvfs": lambda at: (lambda result: (type(result), result[:8], result.f_namemax))(os.statvfs(at.file)),
    "statvfs what is missing": lambda at: os.statvfs(at.missing),
    "pathconf": lambda at: os.pathconf(at.folder, "PC_NAME_MAX"),
    "listxattr": lambda at: [name for name in os.listxattr(at.file) if not name.startswith("security.")],
    "getxattr": lambda at: os.getxattr(at.file, "user.colour"),
    "listing order": lambda at: [
        name for name in os.listdir(at.link) if name in ("dev", "uevent", "subsystem")
    ],
    "list in bytes": lambda at: b"dev" in os.listdir(os.fsencode(at.folder)),
    "list a file": lambda at: os.listdir(at.file),
    "list what is missing": lambda at: os.listdir(at.missing),
    "scan what is missing": lambda at: os.scandir(at.missing),
    "scan a file": lambda at: entry(at.link, "dev"),
    "scan a link": lambda at: entry(Path(at.folder), "subsystem"),
    "scan in bytes": lambda at: entry(os.fsencode(at.folder), "dev"),
    "scan a descriptor": lambda at: descriptor(at.folder, lambda fd: entry(fd, "dev")),
    "walk": lambda at: next(("subsystem" in below, "dev" in files) for _, below, files in os.walk(at.link)),
    "fwalk": lambda at: {top for top, _, files, fd in os.fwalk(at.folder) if "dev" in files} >= {at.folder},
    "glob": lambda at: (glob.glob(f"{at.link}/de?"), glob.glob(f"/sys/cl*/{at.kind}/{at.name}/dev")),
    "glob from a folder": lambda at: glob.glob("de?", root_dir=at.folder),
    "Path.glob": lambda at: (list(Path(at.link).glob("de?")), list(Path(at.folder).rglob("dev"))),
    "Path": lambda at: (
        Path(at.file).is_file(),
        Path(at.file) in Path(at.folder).iterdir(),
        Path(at.file).owner(),
    ),
    "Path.exists": lambda at: (Path(at.link).exists(), Path(at.missing).exists(), Path(at.link).is_symlink()),
    "chdir": lambda at: inside(
        at.link, lambda: (os.getcwd(), os.getcwdb(), Path.cwd(), os.path.abspath("dev"))
    ),
    "relative paths": lambda at: inside(
        at.link, lambda: (Path("dev").read_bytes() == whole(at), "dev" in os.listdir())
    ),
    "relative paths out to the host": lambda at: inside(
        at.link, lambda: Path("../../../../../dev/null").read_text()
    ),
    "relative errors": lambda at: inside(at.link, lambda: os.stat("../../../../../missing")),
    "relative from the host": lambda at: inside(
        "/sys", lambda: shape(os.stat(at.file.removeprefix("/sys/")))
    ),
    "the cwd link": lambda at: inside(
        at.link, lambda: (os.readlink("/proc/self/cwd"), shape(os.stat("/proc/self/cwd/dev")))
    ),
    "the root link": lambda at: shape(os.stat(f"/proc/self/root{at.file}")),
    "chdir to a file": lambda at: os.chdir(at.file),
    "chdir to what is missing": lambda at: os.chdir(at.missing),
    "chdir to a descriptor": lambda at: descriptor(at.link, lambda fd: inside(fd, os.getcwd)),
    "dir_fd": lambda at: descriptor(
        at.folder, lambda fd: (shape(os.stat("dev", dir_fd=fd)), os.readlink("subsystem", dir_fd=fd))
    ),
    "dir_fd of the host": lambda at: descriptor("/", lambda fd: shape(os.stat(at.file[1:], dir_fd=fd))),
    "dir_fd of a file": lambda at: descriptor(at.file, lambda fd: os.stat("x", dir_fd=fd)),
    "list a descriptor of the host": lambda at: descriptor(
        "/sys/class", lambda fd: at.kind in os.listdir(fd)
    ),
    "the descriptor link": lambda at: descriptor(at.link, lambda fd: os.readlink(f"/proc/self/fd/{fd}")),
    "open the descriptor link": lambda at: descriptor(
        at.file, lambda fd: Path(f"/dev/fd/{fd}").read_bytes() == whole(at)
    ),
    "a name that is too long": lambda at: os.stat(f"{at.folder}/{'n' * 256}"),
    "a path that is too long": lambda at: os.stat(at.folder + "/." * 2048),
    "too many links": lambda at: os.stat(at.link + f"/subsystem/{at.name}" * 20),
    "as many links as are allowed": lambda at: shape(os.stat(at.link + f"/subsystem/{at.name}" * 19)),
    "an empty path": lambda at: descriptor(at.folder, lambda fd: os.stat("", dir_fd=fd)),
    "readlink with a slash": lambda at: os.readlink(f"{at.link}/"),
    "dot-dot from a descriptor": lambda at: descriptor(
        at.link, lambda fd: shape(os.stat(f"../{at.name}/dev", dir_fd=fd))
    ),
    "an absolute path ignores dir_fd": lambda at: descriptor(
        at.file, lambda fd: shape(os.stat(at.file, dir_fd=fd))
    ),
    "access from a descriptor": lambda at: descriptor(
        at.link, lambda fd: [os.access(name, os.R_OK, dir_fd=fd) for name in ("dev", "missing")]
    ),
    "access by effective ids": lambda at: os.access(at.file, os.R_OK, effective_ids=True),
    "access a link itself": lambda at: os.access(at.link, os.X_OK, follow_symlinks=False),
    "a listing's inodes": lambda at: {
        each.inode() == os.lstat(each.path).st_ino for each in os.scandir(at.folder)
    },
    "getxattr of no namespace": lambda at: os.getxattr(at.file, "colour"),
    "getxattr of what is missing": lambda at: os.getxattr(at.missing, "user.colour"),
    "open a file with a slash": lambda at: os.open(f"{at.file}/", os.O_RDONLY),
    "copyfile": lambda at: into_file(lambda fd: shutil.copyfile(at.file, f"/proc/self/fd/{fd}")) == whole(at),
}
