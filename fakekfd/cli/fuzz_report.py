"""Saves a failing machine, and says how to see the failure again."""

import os
import shlex
from itertools import count

from fakekfd.errors import FakeKfdError, printable
from fakekfd.fuzzing.trial import TRUTH_VARIABLE, Failure, Trial, truth_text
from fakekfd.machine import Machine
from fakekfd.profile.writing import to_toml

_DEFAULT_OUTPUT = "fakekfd-failure.toml"
_WIDEST_LINE = 300


def check_output(path: str | None) -> None:
    """Refuse before the search what would otherwise go wrong after it."""
    if path is not None and os.path.lexists(path):
        raise FakeKfdError(f"{printable(path)} exists. Remove it, or give -o another name")
    folder = os.path.dirname(path or "") or "."
    if path == "" or not (os.path.isdir(folder) and os.access(folder, os.W_OK)):
        name = printable(_DEFAULT_OUTPUT if path is None else path)
        raise FakeKfdError(f"cannot write {name!r}. Give -o a new file in a folder that you may write")


def report(
    machine: Machine, failure: Failure, trial: Trial, tried: int, seed: int, output: str | None
) -> None:
    print(f"Failed on machine {tried} (seed {seed}). On this one, the command {failure.summary}:\n")
    print(_indented(machine.to_toml().splitlines()))
    for name, lines in (("output", failure.stdout), ("error", failure.stderr)):
        if lines:
            shortened = [line[:_WIDEST_LINE] + "..." * (len(line) > _WIDEST_LINE) for line in lines]
            print(f"The end of its standard {name}:\n\n{_indented(shortened)}")
    if tried == 1:
        print("That was the first and simplest machine, so the command may fail everywhere.")
    heading = f"Found by fakekfd fuzz --seed {seed}: the command {failure.summary}."
    profile = _saved(output or _DEFAULT_OUTPUT, to_toml(machine.to_dict(), {(): heading}))
    words = ["fakekfd", "run", profile, *["--commands", trial.commands] * (trial.commands != "auto")]
    line = " ".join(map(_quoted, [*words, "--", *trial.command]))
    # Only a command that behaves otherwise without the ground truth needs it in order to replay.
    if not _alike(failure, trial._replace(truth_file=None).run(machine)):
        truth = _saved(f"{profile.removesuffix('.toml')}.json", truth_text(machine))
        line = f"{TRUTH_VARIABLE}={_quoted(os.path.abspath(truth))} {line}"
        if (again := trial.run(machine)) is None or again.kind != failure.kind:
            print("It did not fail that way when run again, so the failure may not depend on the machine.")
    print(f"Saved as {printable(profile)}. To see it again:\n\n{line}")


def _alike(failure: Failure, other: Failure | None) -> bool:
    """What a hanging command has printed so far is a matter of chance."""
    return other is not None and (other == failure or other.kind == failure.kind == ("hang", 0))


def _indented(lines: list[str]) -> str:
    return "".join(f"    {printable(line.expandtabs())}".rstrip() + "\n" for line in lines)


def _saved(wanted: str, text: str) -> str:
    """Writes a new file, numbered if the name is taken, and returns a name that is not read as an option."""
    stem, suffix = os.path.splitext(wanted)
    for number in count(1):
        path = wanted if number == 1 else f"{stem}-{number}{suffix}"
        try:
            with open(path, "x", encoding="utf-8") as file:
                file.write(text)
            break
        except FileExistsError:
            continue
        except OSError as error:
            raise FakeKfdError(
                f"cannot write {printable(path)}: {error.strerror}. Copy it from above"
            ) from None
    # Without a dot or a slash, it could also be the name of a bundled machine.
    return f"./{path}" if path.startswith("-") or not {".", "/"} & set(path) else path


def _quoted(word: str) -> str:
    """As the shell reads it. Control characters are spelled out in $'...', so that the line stays text."""
    if word.replace("\n", "").isprintable():
        return shlex.quote(word)
    spelled = (
        chr(byte) if 0x20 <= byte < 0x7F and byte not in b"\\'" else f"\\{byte:03o}"
        for byte in os.fsencode(word)
    )
    return f"$'{''.join(spelled)}'"
