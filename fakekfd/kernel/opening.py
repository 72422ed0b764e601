"""Why KFD itself refuses an open of /dev/kfd, once the user's permission is settled."""

import errno
from typing import NamedTuple

from fakekfd.kernel.draft import Logbook
from fakekfd.kernel.log import WARNING
from fakekfd.kernel.state import State
from fakekfd.kernel.truth import readable


class OpenRefusal(NamedTuple):
    number: int  # the errno
    logged: str = ""


def kfd_refusal(state: State) -> OpenRefusal | None:
    era = state.era
    gpus = (node.gpu for node in state.nodes if node.gpu)
    if era.open_needs_a_gpu and not any(readable(state, gpu) for gpu in gpus):
        return OpenRefusal(errno.EINVAL, "no gpu node! Cannot create KFD process")
    if era.open_needs_a_pasid_from_a_gpu and not any(gpus):
        return OpenRefusal(errno.ENOMEM)
    if any(device.hung for device in state.devices.values()):  # KFD is locked while any GPU resets
        return OpenRefusal(errno.EINVAL if era.open_during_reset_is_invalid else errno.EAGAIN)
    return None


def log_refused_open(state: State, text: str) -> State:
    book = Logbook(state)
    book.pause(1_000_000)
    book.log_plain(text, WARNING)
    return book.finished()
