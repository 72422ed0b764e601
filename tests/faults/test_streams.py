"""A closed or full standard stream is one message, as from any other tool."""

import subprocess

import pytest

from tests.sandbox.confinement import fakekfd_command


def fakekfd(line):
    words = ["sh", "-c", f'"$@" {line}', "sh", *fakekfd_command()]
    return subprocess.run(words, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("check rx580 >&-", "Bad file descriptor"),
        ("import <&-", "Bad file descriptor"),
        ("dmesg rx580 >/dev/full", "No space left"),
        ("schema >/dev/full", "No space left"),
    ],
)
def test_one_message(line, cause):
    result = fakekfd(line)
    [message] = result.stderr.splitlines()
    assert result.returncode == 2
    assert message.startswith("fakekfd: ") and cause in message


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full"])
def test_an_error_with_nowhere_to_go_keeps_its_status_and_stays_out_of_the_output(redirection):
    result = fakekfd(f"dmesg no-such-machine {redirection}")
    assert (result.returncode, result.stdout) == (2, "")
