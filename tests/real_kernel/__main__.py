"""Compare fakekfd with real kernels, booted or as source. docs/fidelity.md says how to get them."""

import argparse
from pathlib import Path

from tests.real_kernel import captures, comparing, sources

CHECKS = {"boot": comparing.check, "sources": sources.check, "capture": captures.check}

parser = argparse.ArgumentParser("python -m tests.real_kernel")
parser.add_argument("check", choices=CHECKS)
parser.add_argument(
    "folders", nargs="+", type=Path, help="unpacked kernel packages, source trees or captures"
)
arguments = parser.parse_args()
results = [CHECKS[arguments.check](folder.resolve()) for folder in arguments.folders]
raise SystemExit(not all(results))
