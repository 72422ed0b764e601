"""`fakekfd fuzz`: search for a machine that breaks a program."""

from __future__ import annotations

import argparse
import os
import re
import sys
from typing import TYPE_CHECKING, Any

from fakekfd import commands
from fakekfd.errors import FakeKfdError, printable
from fakekfd.profile.values import shown

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

    from fakekfd.machine import Machine

EXAMPLES = """\
  fakekfd fuzz -- ./my-detector
  fakekfd fuzz --count '^GPU [0-9]+' --seed 7 -- ./my-detector --list
  fakekfd fuzz --damage --allow-status 1 -- ./my-detector
  fakekfd fuzz -- sh -c './my-detector --json | ./compare "$FAKEKFD_TRUTH"'
  fakekfd fuzz --damage --corpus testdata/fuzz/FuzzParse --corpus-format go

$FAKEKFD_TRUTH names a JSON file with the machine's gpus, skipped and denied.
The exit status is 0 if no machine failed, 1 if one did, and 2 for a mistake in the options.
"""

_MAX_EXAMPLES = 1_000_000
_MAX_SECONDS = 86_400
_OPTIONS_BY_ARGUMENT = {"cards": "--card", "kernels": "--kernel"} | {
    name: f"--{name.replace('_', '-')}" for name in ("min_gpus", "max_gpus", "min_kernel", "max_kernel")
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -- COMMAND...\n       %(prog)s [options] --corpus DIR"
    add = parser.add_argument
    add("--examples", type=int, default=100, metavar="N", help="different machines to try; default: 100")
    add("--seed", type=int, metavar="N", help="the same seed and options give the same search")
    add("--damage", action="store_true", help="also truncate, corrupt and remove files")
    add("-o", "--output", metavar="FILE", help="where to save the profile; default: fakekfd-failure.toml")
    add(
        "--commands",
        choices=commands.MODES,
        default="auto",
        help="which rocminfo, clinfo and dmesg exist, as for `fakekfd run`",
    )

    add = parser.add_argument_group("what fails, besides a crash").add_argument
    add("--timeout", type=float, default=10, metavar="SECONDS", help="a longer run is a hang; default: 10")
    add("--allow-status", action="append", default=[], metavar="N,...", help="exit statuses as good as 0")
    add("--count", metavar="PATTERN", help="one line of output must match this regular expression per GPU")

    add = parser.add_argument_group("which machines").add_argument
    add("--min-gpus", type=int, metavar="N", help="default: 0")
    add("--max-gpus", type=int, metavar="N", help="default: 64, or 16 with --damage or --corpus")
    add("--card", action="append", metavar="MODEL,...", help="only these catalogue cards")
    add("--kernel", action="append", metavar="VERSION,...", help="only these kernels")
    add("--min-kernel", metavar="VERSION", help="no older kernel")
    add("--max-kernel", metavar="VERSION", help="no newer kernel")
    add("--no-skipped", action="store_true", help="every AMD card has a KFD node")
    add("--no-restricted", action="store_true", help="no containers, and no users with few rights")

    add = parser.add_argument_group("a seed corpus for another fuzzer, instead of a search").add_argument
    add("--corpus", metavar="DIR", help="add one file per example to this directory")
    add("--corpus-of", choices=("properties", "dmesg"), help="what each holds; default: properties")
    add("--corpus-format", choices=("raw", "go"), help="raw, the default, suits libFuzzer and AFL++")
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, metavar="COMMAND", help="a program and its arguments"
    )


def main(arguments: argparse.Namespace) -> int:
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    _check(arguments, command)
    seed = int.from_bytes(os.urandom(3), "big") if arguments.seed is None else arguments.seed
    from fakekfd.fuzzing.search import private_storage

    with private_storage() as scratch:
        source = _machines(arguments)
        if arguments.corpus is not None:
            return _write_corpus(arguments, source, seed)
        return _search(arguments, command, source, seed, scratch)


def _check(arguments: argparse.Namespace, command: list[str]) -> None:
    if not 1 <= arguments.examples <= _MAX_EXAMPLES:
        raise FakeKfdError(f"--examples: {shown(arguments.examples)} is not from 1 to {_MAX_EXAMPLES}")
    if not 0 < arguments.timeout <= _MAX_SECONDS:
        raise FakeKfdError(f"--timeout: {arguments.timeout:g} is not above 0 and at most {_MAX_SECONDS}")
    if arguments.corpus is not None:
        if command or arguments.count is not None or arguments.allow_status or arguments.output is not None:
            raise FakeKfdError("--corpus runs nothing. Leave out the command, --count, --allow-status and -o")
    elif arguments.corpus_of or arguments.corpus_format:
        raise FakeKfdError("--corpus-of and --corpus-format need --corpus DIR")
    elif not command:
        raise FakeKfdError("no command is given. Write it last, as in `fakekfd fuzz -- ./my-detector`")
    if arguments.damage and arguments.count is not None:
        raise FakeKfdError("a damaged machine has no one right number of GPUs. Give --count or --damage")


def _items(options: list[str] | None) -> list[str] | None:
    """A repeated option whose values may also be joined by commas."""
    return options and [item.strip() for option in options for item in option.split(",") if item.strip()]


def _machines(arguments: argparse.Namespace) -> SearchStrategy[Machine]:
    from fakekfd.strategies import machines

    bounds: dict[str, Any] = {"cards": _items(arguments.card), "kernels": _items(arguments.kernel)}
    bounds |= {name: getattr(arguments, name) for name in _OPTIONS_BY_ARGUMENT if name not in bounds}
    if bounds["max_gpus"] is None and (arguments.damage or arguments.corpus is not None):
        bounds["max_gpus"] = max(16, bounds["min_gpus"] or 0)
    try:
        return machines(
            **{name: value for name, value in bounds.items() if value is not None},
            allow_skipped=not arguments.no_skipped,
            allow_restricted=not arguments.no_restricted,
        )
    except FakeKfdError as error:
        names = r"\bm(?:in|ax)_(?:gpus|kernel)\b|^(?:cards|kernels)\b|(?<=`)kernels"
        raise FakeKfdError(re.sub(names, lambda name: _OPTIONS_BY_ARGUMENT[name[0]], str(error))) from None


def _write_corpus(arguments: argparse.Namespace, source: SearchStrategy[Machine], seed: int) -> int:
    from fakekfd.fuzzing.corpus import write_corpus
    from fakekfd.fuzzing.search import examples_of
    from fakekfd.strategies import kernel_logs, properties_texts

    strategy = kernel_logs if arguments.corpus_of == "dmesg" else properties_texts
    texts = examples_of(strategy(source, allow_damage=arguments.damage), arguments.examples, seed)
    added = write_corpus(texts, arguments.corpus, go=arguments.corpus_format == "go")
    known = f"; {len(texts) - added} more were there already" if added < len(texts) else ""
    print(f"Added {added} files to {printable(arguments.corpus)} (seed {seed}){known}.")
    return 0


def _search(
    arguments: argparse.Namespace,
    command: list[str],
    source: SearchStrategy[Machine],
    seed: int,
    scratch: str,
) -> int:
    from fakekfd.cli.fuzz_progress import Bar
    from fakekfd.cli.fuzz_report import check_output, report
    from fakekfd.fuzzing.search import search
    from fakekfd.fuzzing.trial import Trial
    from fakekfd.strategies import damaged_machines

    trial = Trial(
        command=command,
        commands=arguments.commands,
        timeout=arguments.timeout,
        statuses=frozenset([0, *map(_status, _items(arguments.allow_status) or ())]),
        gpu_line=_pattern(arguments.count),
        truth_file=os.path.join(scratch, "truth.json"),
    )
    check_output(arguments.output)
    if arguments.seed is None:  # said first, so that an interrupted search can be repeated too
        print(f"Seed {seed}.", file=sys.stderr)
    with Bar(arguments.examples) as bar:
        machines = damaged_machines(source) if arguments.damage else source
        result = search(machines, trial, arguments.examples, seed, bar)
    if result.smallest is None:
        whole = ", which is all that these bounds gave" if result.tried < arguments.examples else ""
        print(f"No failure on {result.tried} machine{'s' * (result.tried != 1)}{whole} (seed {seed}).")
        return 0
    report(*result.smallest, trial, result.tried, seed, arguments.output)
    return 1


def _status(text: str) -> int:
    if not (re.fullmatch("[0-9]{1,3}", text) and int(text) < 256):
        raise FakeKfdError(f"--allow-status: {shown(text)} is not an exit status from 0 to 255")
    return int(text)


def _pattern(text: str | None) -> re.Pattern[str] | None:
    if text is None:
        return None
    if re.search(r"\[:[a-z]+:\]", text):
        raise FakeKfdError(
            f"--count: {shown(text)} has a POSIX class. Write \\d, \\s, \\w or a range instead"
        )
    try:
        return re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise FakeKfdError(
            f"--count: {shown(text)} is not a regular expression: {printable(str(error))}"
        ) from None
