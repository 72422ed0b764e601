"""python -m tests.benchmarks [TOPIC...] prints each measurement beside its baseline, as a Markdown table."""

import argparse
import importlib
import math
from pathlib import Path

from tests.benchmarks.measuring import Comparison

TOPICS = sorted(
    path.stem for path in Path(__file__).parent.glob("*.py") if "\ndef comparisons(" in path.read_text()
)


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def ratio(value: float) -> str:
    return f"{1 / value:.3g}x less" if 0 < value < 0.5 else f"{value:.3g}x"


def row(each: Comparison) -> str:
    measured = each.ours / each.theirs if each.theirs else math.inf if each.ours else 1
    measured = each.paired_ratio or measured
    figures = " | ".join(f"{figure(value)} {each.unit}" for value in (each.ours, each.theirs))
    verdict = "met" if measured <= each.target else "missed"
    cells = (each.work, each.baseline, figures, ratio(measured), ratio(each.target), verdict)
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser("python -m tests.benchmarks")
    parser.add_argument("topics", nargs="*", metavar="TOPIC", help=f"of {', '.join(TOPICS)}; default: all")
    topics = parser.parse_args().topics or TOPICS
    if unknown := set(topics) - set(TOPICS):
        parser.error(f"unknown topic {', '.join(unknown)}")
    print(
        "| Work | Baseline | fakekfd | Baseline's figure | Ratio | Target | |\n|---|---|---|---|---|---|---|"
    )
    for topic in topics:
        for comparison in importlib.import_module(f"tests.benchmarks.{topic}").comparisons():
            print(row(comparison), flush=True)


main()
