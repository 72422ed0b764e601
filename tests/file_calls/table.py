"""The whole table. As a program, it prints how each row ends on the fake's folder and on the host's."""

import errno
import json

from tests.file_calls.descriptors import DESCRIPTOR_CALLS, NATIVE_CALLS
from tests.file_calls.paths import PATH_CALLS
from tests.file_calls.steps import FAKE, HOST
from tests.file_calls.streams import STREAM_CALLS

CALLS = PATH_CALLS | DESCRIPTOR_CALLS | STREAM_CALLS | NATIVE_CALLS


def _named(filename):
    return "a descriptor" if isinstance(filename, int) else filename


def outcome(operation, at):
    try:
        result = repr(operation(at))
    except OSError as error:
        result = repr((type(error), errno.errorcode.get(error.errno), _named(error.filename)))
    except (ValueError, LookupError) as error:
        result = repr(type(error))
    return (
        result.replace(f"subsystem/{at.name}", "subsystem/NAME")
        .replace(f"{at.kind}/{at.name}", "CLASS/NAME")
        .replace(f"class/{at.kind}", "class/CLASS")
    )


def both_outcomes(name):
    return [outcome(CALLS[name], at) for at in (FAKE, HOST)]


if __name__ == "__main__":
    print(json.dumps({name: both_outcomes(name) for name in CALLS}))
