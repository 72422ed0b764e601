"""The shim on Debian testing's glibc, whose functions begin otherwise and cancel in another way."""

from tests.sandbox.test_shim import (  # noqa: F401
    asked,
    shim,
    test_a_first_walk_is_mostly_not_held,
    test_bad_pointers_shared_positions_and_cancellation as probe,
    test_one_command_says_whether_it_is_in_use,
    test_repeated_calls_are_not_held,
    test_the_hosts_links_and_parents_lead_into_the_machine,
    test_the_next_call_sees_another_processs_change,
)


def test_bad_pointers_shared_positions_and_cancellation(program, monkeypatch, tmp_path):
    probe("gcc", program, monkeypatch, tmp_path)
