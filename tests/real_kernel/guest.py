"""Boot an unpacked Debian kernel in QEMU, with no network and no disk, and run the probe in it."""

import lzma
import re
import shlex
import shutil
import subprocess
from pathlib import Path

# Two sockets, and a display that has no driver below a root port.
HARDWARE = """
    -M q35 -cpu EPYC,check=off -accel tcg,thread=single -m 1G -smp 4,sockets=2,cores=2
    -nodefaults -nic none -display none -no-reboot
    -object memory-backend-ram,id=m0,size=512M -numa node,memdev=m0,cpus=0-1
    -object memory-backend-ram,id=m1,size=512M -numa node,memdev=m1,cpus=2-3 -numa dist,src=0,dst=1,val=32
    -device pcie-root-port,id=slot1,chassis=1,addr=1.0 -device bochs-display,bus=slot1,romfile=
"""
INIT = """#!/busybox sh
/busybox mount -t proc proc /proc; /busybox mount -t sysfs sys /sys; /busybox mount -t devtmpfs dev /dev
for module in {modules}; do /busybox insmod /$module.ko; done
/busybox stty -F /dev/ttyS1 raw
{{ /probe {arguments}; echo end; }} > /dev/ttyS1
/busybox poweroff -f
"""


def image_of(kernel):
    return next(path for path in kernel.rglob("vmlinuz*") if path.is_file())


def release_of(kernel):
    """The upstream release, which Debian's `uname -r` may not show. The image's header has both."""
    header = image_of(kernel).read_bytes()[:0x8000]
    return re.search(rb"Debian (\d+\.\d+\.\d+)", header)[1].decode()


def _modules(kernel):
    """amdgpu and what it depends on, in loading order, by name."""
    paths = {path.name.partition(".")[0].replace("-", "_"): path for path in kernel.rglob("*.ko*")}
    loaded = {}

    def load(name):
        data = paths[name].read_bytes()
        data = lzma.decompress(data) if paths[name].suffix == ".xz" else data
        for needed in re.search(rb"depends=([\w,-]*)\0", data)[1].decode().replace("-", "_").split(","):
            if needed and needed not in loaded:
                load(needed)
        loaded[name] = data

    load("amdgpu")
    return loaded


def run_probe(kernel: Path, probe: Path, arguments: list[str], scratch: Path) -> str:
    root, modules = scratch / "root", _modules(kernel)
    for folder in ("proc", "sys", "dev"):
        (root / folder).mkdir(parents=True)
    shutil.copy(probe, root / "probe")
    shutil.copy(shutil.which("busybox"), root / "busybox")
    for name, data in modules.items():
        (root / f"{name}.ko").write_bytes(data)
    (root / "init").write_text(INIT.format(modules=" ".join(modules), arguments=shlex.join(arguments)))
    (root / "init").chmod(0o755)
    subprocess.run(
        "find . | busybox cpio -o -H newc > ../initrd 2>/dev/null", shell=True, cwd=root, check=True
    )
    boot = ["-kernel", image_of(kernel), "-initrd", "initrd", "-append", "console=ttyS0 quiet panic=-1"]
    ports = ["-serial", "file:console", "-serial", "file:output"]
    subprocess.run(
        ["qemu-system-x86_64", *HARDWARE.split(), *boot, *ports], cwd=scratch, check=True, timeout=900
    )
    output = (scratch / "output").read_text()
    if not output.endswith("end\n"):
        raise SystemExit(f"{kernel}: the probe did not finish:\n{(scratch / 'console').read_text()}")
    return output.removesuffix("end\n")
