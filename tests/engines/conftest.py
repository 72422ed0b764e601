from contextlib import ExitStack

import pytest

from tests.engines.program import Program


@pytest.fixture
def start():
    """`start(*cards, **tables)` gives a Program, which exits after the test."""
    with ExitStack() as stack:
        yield lambda *cards, **tables: stack.enter_context(Program(*cards, **tables))
