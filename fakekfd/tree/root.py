"""The whole machine as one tree, and which of the host's entries it claims."""

from collections.abc import Callable, Mapping
from functools import partial

from fakekfd.kernel.boot import banner, command_line
from fakekfd.kernel.state import DRM_MAJOR, KFD_MAJOR, State
from fakekfd.tree import cpu, cpu_sensors, debugfs, dev, drm, hwmon, kfd, module, pci, processes, udev
from fakekfd.tree.entries import Children, Directory, Entry, File, Now, Overlay, constant, folder, link
from fakekfd.tree.own import with_own_folder
from fakekfd.tree.paths import Tree
from fakekfd.tree.sysfs import KFD, links_to

# Executables to add at absolute paths, or None to hide the host's.
Programs = Mapping[str, bytes | None]


def build_tree(state: State, programs: Programs | None = None, now: Now | None = None) -> Tree:
    """`now` gives later States of the same shape, for the folders that show activity."""
    now = now or (lambda: state)
    root = _root(state, now)
    if state.profile.document.override:
        from fakekfd.tree.overrides import overridden

        root = overridden(root, state)
    if programs:
        root = _with_programs(root, {path[1:]: text for path, text in programs.items()})
    return Tree(with_own_folder(root, now))


def check_overrides(state: State) -> None:
    """Raises Invalid for an override that leads out of the fake machine."""
    from fakekfd.tree.overrides import check

    check(_root(state, lambda: state), state)


def _root(state: State, now: Now) -> Overlay:
    return Overlay(
        lambda: {
            "sys": _sys(state, now),
            "proc": _proc(state, now),
            "dev": _dev(state),
            "run": udev.run_folder(state),
        }
    )


def _overlay(build: Callable[[], Children], *names: str, starts: tuple[str, ...] = ()) -> Overlay:
    """`names`, and names that begin with `starts`, are the fake machine's even where it has none."""
    return Overlay(build, lambda name: name in names or name.startswith(starts))


def _sys(state: State, now: Now) -> Overlay:
    def kernel() -> Children:
        return {"debug": _overlay(lambda: {"dri": debugfs.dri_folder(state)}, "dri", "kfd")}

    return Overlay(
        lambda: {
            "class": _overlay(
                partial(_classes, state), "kfd", "drm", "accel", "graphics", "pci_bus", "iommu"
            ),
            "devices": _overlay(partial(_devices, state, now), starts=("pci",)),
            "bus": _overlay(partial(_buses, state), "pci_express"),
            "dev": Overlay(lambda: {"char": Overlay(partial(_char_numbers, state), _is_gpu_number)}),
            "module": Overlay(partial(module.module_folders, state), module.is_gpu_module),
            "kernel": _overlay(kernel, "iommu_groups"),
        }
    )


def _classes(state: State) -> Children:
    has_drm = state.driver_loaded or any(device.minors for device in state.devices.values())
    return {
        "kfd": folder(links_to("/sys/class/kfd", [KFD])) if state.has_kfd else None,
        "drm": Directory(partial(drm.drm_class, state)) if has_drm else None,
        "hwmon": Directory(partial(hwmon.hwmon_class, state)),
    }


def _devices(state: State, now: Now) -> Children:
    def virtual() -> Children:
        return {
            "kfd": folder({"kfd": Directory(partial(kfd.kfd_device, state, now))}) if state.has_kfd else None
        }

    def system() -> Children:
        return {
            "cpu": Directory(partial(cpu.cpu_folder, state)),
            "node": Directory(partial(cpu.node_folder, state)),
        }

    return {
        "virtual": _overlay(virtual, "kfd", "drm"),
        "system": Overlay(system),
        "platform": _overlay(
            lambda: {**drm.platform_devices(state), **cpu_sensors.platform_devices(state)},
            starts=("amdgpu_xcp", "simple-framebuffer", "coretemp"),
        ),
        **pci.root_buses(state, now),
    }


def _buses(state: State) -> Children:
    def bus(name: str, paths: Callable[[], list[str]]) -> Directory:
        return folder(
            {
                "devices": Directory(lambda: links_to(f"/sys/bus/{name}/devices", paths())),
                "drivers": Directory(),
            }
        )

    threads = range(state.profile.document.cpu.threads)
    return {
        "pci": Directory(partial(pci.bus, state)),
        "platform": bus("platform", lambda: drm.platform_paths(state) + cpu_sensors.platform_paths(state)),
        "cpu": bus("cpu", lambda: [f"{cpu.CPUS}/cpu{number}" for number in threads]),
        "node": bus("node", lambda: [f"{cpu.NODES}/node{node.number}" for node in state.numa]),
    }


def _is_gpu_number(name: str) -> bool:
    return name.partition(":")[0] in (str(DRM_MAJOR), str(KFD_MAJOR))


def _char_numbers(state: State) -> Children:
    return {
        f"{KFD_MAJOR}:0": link("/sys/dev/char", KFD) if state.has_kfd else None,
        **{
            f"{DRM_MAJOR}:{minor.number}": link("/sys/dev/char", minor.path)
            for minor in drm.all_minors(state)
        },
    }


def _proc(state: State, now: Now) -> Overlay:
    def text(make: Callable[[], str]) -> File:
        return File(lambda: make().encode(), size=0)

    def sysctls() -> Children:
        return {
            "osrelease": text(lambda: f"{state.release}\n"),
            "dmesg_restrict": text(lambda: f"{int(not state.access.dmesg)}\n"),
        }

    return _overlay(
        lambda: {
            "cpuinfo": text(partial(cpu.cpuinfo, state)),
            "meminfo": text(partial(cpu.meminfo, state)),
            "modules": text(partial(module.proc_modules, state)),
            "version": text(lambda: f"{banner(state.release)}\n"),
            "cmdline": text(lambda: f"{command_line(state.profile.document)}\n"),
            "sys": Overlay(lambda: {"kernel": Overlay(sysctls)}),
            "bus": _overlay(dict, "pci"),
            "driver": _overlay(dict, starts=("nvidia",)),
            **processes.declared_processes(state, now),
        },
        "kmsg",
        "fb",
    )


def _dev(state: State) -> Overlay:
    return _overlay(
        partial(dev.devices, state), "kfd", "dri", "accel", "dxg", "char", starts=("nvidia", "fb")
    )


def _with_programs(directory: Overlay, programs: Programs) -> Overlay:
    """`programs` are relative to the directory."""

    def build() -> Children:
        children: dict[str, Entry] = dict(directory.children)
        below: dict[str, dict[str, bytes | None]] = {}
        for path, script in programs.items():
            name, slash, rest = path.partition("/")
            if slash:
                below.setdefault(name, {})[rest] = script
            elif script is not None:
                children[name] = constant(script, mode=0o755, size=len(script))
        for name, inner in below.items():
            existing = children.get(name) or Overlay(dict)
            if isinstance(existing, Overlay):
                children[name] = _with_programs(existing, inner)
        return children

    return Overlay(build, lambda name: name in programs or directory.hides(name))
