"""Short reports of made-up machines, in each program's layout."""

import fakekfd
from fakekfd.importers.inputs import Snapshot
from fakekfd.importers.reports import of_snapshots


def result_of(*texts, machine=1):
    """For texts given as separate inputs."""
    contents = (text if isinstance(text, bytes) else text.encode(errors="replace") for text in texts)
    return of_snapshots([Snapshot("'report'", {"": content}) for content in contents], machine)


def imported(*texts, machine=1):
    """The machine, its TOML and the notes."""
    toml, notes, _ = result_of(*texts, machine=machine)
    return fakekfd.loads(toml), toml, notes


def machine_of(*texts):
    return imported(*texts)[0]


def cpu_agent(number=1, name="AMD Ryzen 5 5600X 6-Core Processor"):
    return f"""\
*******
Agent {number}
*******
  Name:                    {name}
  Uuid:                    CPU-XX
  Marketing Name:          {name}
  Vendor Name:             CPU
  Node:                    {number - 1}
  Device Type:             CPU
  Chip ID:                 0(0x0)
  Max Clock Freq. (MHz):   3700
  BDFID:                   0
  Compute Unit:            12
  Pool Info:
    Pool 1
      Segment:                 GLOBAL; FLAGS: FINE GRAINED
      Size:                    16384000(0xfa0000) KB
"""


def gpu_agent(number=2, gfx="gfx1031", name="AMD Radeon RX 6700 XT", chip=0x73DF, bus=8, units=40, mib=12272):
    return f"""\
*******
Agent {number}
*******
  Name:                    {gfx}
  Uuid:                    GPU-XX
  Marketing Name:          {name}
  Vendor Name:             AMD
  Node:                    {number - 1}
  Device Type:             GPU
  Chip ID:                 {chip}({chip:#x})
  Max Clock Freq. (MHz):   2777
  BDFID:                   {bus << 8}
  Compute Unit:            {units}
  Pool Info:
    Pool 1
      Segment:                 GLOBAL; FLAGS: COARSE GRAINED
      Size:                    {mib << 10}({mib << 10:#x}) KB
  ISA Info:
    ISA 1
      Name:                    amdgcn-amd-amdhsa--{gfx}
"""


def rocminfo(*agents):
    agents = agents or (cpu_agent(), gpu_agent())
    return f"ROCk module is loaded\nHSA System Attributes\n=====\nHSA Agents\n{''.join(agents)}*** Done ***\n"


ROCMINFO = rocminfo()

CLINFO = """\
Number of platforms                               1
  Platform Name                                   AMD Accelerated Parallel Processing
Number of devices                                 1
  Device Name                                     gfx1031
  Device Vendor                                   Advanced Micro Devices, Inc.
  Device Vendor ID                                0x1002
  Driver Version                                  3602.0 (HSA1.1,LC)
  Device Type                                     GPU
  Device Board Name (AMD)                         AMD Radeon RX 6700 XT
  Device PCI-e ID (AMD)                           0x73df
  Device Topology (AMD)                           PCI-E, 0000:08:00.0
  Max compute units                               20
  Max clock frequency                             2777MHz
  Global memory size                              12868124672 (11.98GiB)
NULL platform behavior
  clCreateContextFromType(NULL, CL_DEVICE_TYPE_GPU)  Success (1)
    Device Name                                   gfx1031
  clCreateContextFromType(NULL, CL_DEVICE_TYPE_ALL)  Success (1)
    Device Name                                   gfx1031
"""

AMD_CLINFO = """\
Number of platforms:\t\t 1
  Platform Name:\t\t AMD Accelerated Parallel Processing
Number of devices:\t\t 1
  Device Type:\t\t\t CL_DEVICE_TYPE_GPU
  Vendor ID:\t\t\t 1002h
  Board name:\t\t\t AMD Radeon RX 6700 XT
  Device Topology:\t\t PCI[ B#8, D#0, F#0 ]
  Max compute units:\t\t 20
  Max clock frequency:\t\t 2777Mhz
  Global memory size:\t\t 12868124672
  Name:\t\t\t\t gfx1031
  Vendor:\t\t\t Advanced Micro Devices, Inc.
  Driver version:\t\t 3602.0 (HSA1.1,LC)
"""

HIPINFO = """\
device#                           0
Name:                             AMD Radeon RX 6700 XT
pciBusID:                         8
pciDeviceID:                      0
pciDomainID:                      0
multiProcessorCount:              20
clockRate:                        2777 Mhz
totalGlobalMem:                   11.98 GB
gcnArchName:                      gfx1031
non-peers:                        device#0
"""

DMESG = """\
[    3.100000] [drm] amdgpu kernel modesetting enabled.
[    3.200000] amdgpu 0000:08:00.0: enabling device (0006 -> 0007)
[    3.200100] [drm] initializing kernel modesetting (NAVY_FLOUNDER 0x1002:0x73DF 0x1002:0x0E36 0xC1).
[    3.300000] amdgpu 0000:08:00.0: amdgpu: VRAM: 12272M 0x0000008000000000 - 0x00000082FEFFFFFF (12272M used)
[    3.400000] amdgpu: Topology: Add dGPU node [0x73df:0x1002]
[    3.400100] kfd kfd: amdgpu: added device 1002:73df
[    3.400200] amdgpu 0000:08:00.0: amdgpu: SE 2, SH per SE 2, CU per SH 10, active_cu_number 40
[    3.500000] [drm] Initialized amdgpu 3.57.0 20150101 for 0000:08:00.0 on minor 0
"""

LSPCI = """\
00:00.0 Host bridge [0600]: Advanced Micro Devices, Inc. [AMD] Root Complex [1022:1480]
08:00.0 VGA compatible controller [0300]: Advanced Micro Devices, Inc. [AMD/ATI] Navi 22 [1002:73df] (rev c1)
\tKernel driver in use: amdgpu
08:00.1 Audio device [0403]: Advanced Micro Devices, Inc. [AMD/ATI] Navi 21/23 HDMI/DP Audio [1002:ab28]
\tKernel driver in use: snd_hda_intel
"""

PROPERTIES = """\
cpu_cores_count 0
simd_count 80
array_count 4
simd_arrays_per_engine 2
cu_per_simd_array 10
simd_per_cu 2
gfx_target_version 100301
vendor_id 4098
device_id 29663
location_id 2048
domain 0
drm_render_minor 128
max_engine_clk_fcompute 2777
"""

# One RX 6700 XT at 08:00.0, in every format.
REPORTS = {
    "rocminfo": ROCMINFO,
    "clinfo": CLINFO,
    "amd-clinfo": AMD_CLINFO,
    "hipinfo": HIPINFO,
    "dmesg": DMESG,
    "lspci": LSPCI,
    "properties": PROPERTIES,
}

ROCM_SMI_TABLE = """\
============================ ROCm System Management Interface ============================
====================================== Concise Info ======================================
Device  Node  IDs              Temp    Power  Partitions          SCLK  MCLK   Fan  Perf  PwrCap  VRAM%  GPU%
              (DID,     GUID)  (Edge)  (Avg)  (Mem, Compute, ID)
==========================================================================================
0       1     0x73df,   45052  46.0°C  7.0W   N/A, N/A, 0         0Mhz  96Mhz  0%   auto  186.0W  0%     0%
==========================================================================================
================================== End of ROCm SMI Log ===================================
"""

AMD_SMI_TABLE = """\
| AMD-SMI 26.0.2+00000000      amdgpu version: Linuxver ROCm version: 7.0.2    |
| BDF                        GPU-Name | Mem-Uti   Temp   UEC       Power-Usage |
| GPU  HIP-ID  OAM-ID  Partition-Mode | GFX-Uti    Fan               Mem-Usage |
|=====================================+========================================|
| 0000:08:00.0  AMD Radeon RX 6700 XT | 0 %      40 °C   0            20/186 W |
|   0       0     N/A             N/A | 0 %      0.0 %            500/12272 MB |
"""

AMD_SMI_STATIC = """\
GPU: 0
    ASIC:
        MARKET_NAME: AMD Radeon RX 6700 XT
        VENDOR_ID: 0x1002
        DEVICE_ID: 0x73df
        REV_ID: 0xc1
        NUM_COMPUTE_UNITS: 40
    BUS:
        BDF: 0000:08:00.0
    VRAM:
        TYPE: GDDR6
        VENDOR: SAMSUNG
        SIZE: 12272 MB
    CACHE_INFO:
"""

AMD_SMI_JSON = """\
{"gpu_data": [{"gpu": 0, "asic": {"market_name": "AMD Radeon RX 6700 XT", "device_id": "0x73df"},
  "bus": {"bdf": "0000:08:00.0"}, "vram": {"type": "GDDR6", "size": {"value": 12272, "unit": "MB"}}}]}
"""

LSHW = """\
  *-display
       description: VGA compatible controller
       product: Navi 22 [Radeon RX 6700/6700 XT/6750 XT / 6800M/6850M XT]
       vendor: Advanced Micro Devices, Inc. [AMD/ATI]
       physical id: 0
       bus info: pci@0000:08:00.0
       version: c1
       configuration: depth=32 driver=amdgpu latency=0
"""

INXI = """\
Graphics:
  Device-1: AMD Navi 22 [Radeon RX 6700/6700 XT/6750 XT / 6800M/6850M XT] vendor: Sapphire
    driver: amdgpu v: kernel bus-ID: 08:00.0 chip-ID: 1002:73df
  Device-2: Logitech Webcam C270 driver: snd-usb-audio,uvcvideo type: USB bus-ID: 1-2:3
  Display: x11 server: X.Org v: 21.1.8
Audio:
  Device-1: AMD Navi 21/23 HDMI/DP Audio driver: snd_hda_intel
"""

# The same card, from the programs that tell less.
OTHER_REPORTS = {
    "rocm-smi table": ROCM_SMI_TABLE,
    "rocm-smi lines": "GPU[0]\t\t: Device ID: \t\t0x73df\n=====\nGPU[0]\t\t: PCI Bus: 0000:08:00.0\n",
    "rocm-smi json": '{"card0": {"Device ID": "0x73df", "PCI Bus": "0000:08:00.0"}}\n',
    "amd-smi table": AMD_SMI_TABLE,
    "amd-smi static": AMD_SMI_STATIC,
    "amd-smi json": AMD_SMI_JSON,
    "lshw": LSHW,
    "inxi": INXI,
    "llama.cpp": "ggml_cuda_init: found 1 ROCm devices:\n"
    "  Device 0: AMD Radeon RX 6700 XT, gfx1031 (0x1031), VMM: no, Wave Size: 32\n",
    "ollama": 'time=2025-01-01T10:00:00.000Z level=INFO source=types.go:130 msg="inference compute" id=0 '
    'library=rocm variant="" compute=gfx1031 driver=6.8 name=1002:73df '
    'total="12.0 GiB" available="11.9 GiB"\n',
    "ComfyUI": "Total VRAM 12272 MB, total RAM 31990 MB\nAMD arch: gfx1031\n"
    "Device: cuda:0 AMD Radeon RX 6700 XT : native\n",
    "TensorFlow": "Created device /job:localhost/replica:0/task:0/device:GPU:0 with 11750 MB memory:  -> "
    "device: 0, name: AMD Radeon RX 6700 XT, pci bus id: 0000:08:00.0\n",
    "collect_env": "GPU models and configuration: AMD Radeon RX 6700 XT (gfx1031)\n"
    "Nvidia driver version: Could not collect\n",
    "rocm-bandwidth-test": "Device: 0,  AMD Ryzen 5 5600X 6-Core Processor\n"
    "Device: 1,  AMD Radeon RX 6700 XT,  GPU-XX,  08:0.0\n",
    "rccl-tests": "#   Rank  0 Pid  46 on  box device  0 [0000:08:00.0] AMD Radeon RX 6700 XT\n",
    "PyTorch": "_CudaDeviceProperties(name='AMD Radeon Graphics', major=10, minor=3, gcnArchName='gfx1031', "
    "total_memory=12272MB, multi_processor_count=20)\n",
}
