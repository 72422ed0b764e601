"""The host's CPU architecture, as one object. `support.check` has refused the hosts that have none."""

from fakekfd.sandbox.arch.base import Architecture
from fakekfd.sandbox.arch.x86_64 import X86_64

ARCH: Architecture = X86_64()
