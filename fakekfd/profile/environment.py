"""The `[environment]` table. Its names are fixed, so that a stranger's profile cannot set LD_PRELOAD."""

import re

from fakekfd.profile.values import Invalid, JsonSchema, Kind, Named, shown


class Setting(Kind):
    """Runtimes differ over malformed values, and that is worth a test. So any short line will do."""

    def parse(self, value: object) -> str:
        items = value if isinstance(value, list) else [value]
        if all(isinstance(each, str) or (type(each) is int and abs(each) < 1 << 32) for each in items):
            text = ",".join(map(str, items))
            if re.fullmatch("[ -~]{0,2000}", text):
                return text
        raise Invalid(f'{shown(value)} is not a line of plain text in quotes, such as "0,1" or "10.3.0"')

    def json_schema(self) -> JsonSchema:
        return {"type": ["string", "integer", "array"]}


ENVIRONMENT = Named(
    Setting(),
    HSA_OVERRIDE_GFX_VERSION='The target that ROCr takes every GPU for, as in "10.3.0".',
    ROCR_VISIBLE_DEVICES="The GPUs that ROCr shows.",
    HIP_VISIBLE_DEVICES="Those of them that HIP shows.",
    CUDA_VISIBLE_DEVICES="The same, under CUDA's name.",
    GPU_DEVICE_ORDINAL="The GPUs that OpenCL shows.",
    HSA_XNACK="1 asks for retry faults, and 0 for none.",
    HSA_ENABLE_SDMA="0 makes ROCr copy with kernels.",
)
