"""Expected values are the rules of amdkfd's kfd_events.c."""

import ctypes
import errno
import time

import pytest

from fakekfd.uapi import kfd
from tests.drivers.caller import Caller, fails_with

FOREVER = 0xFFFFFFFF


class Waiter(Caller):
    def __init__(self):
        super().__init__("vega64", "vega64")
        self.kfd = self.open("/dev/kfd")

    def create(self, kind=kfd.EVENT_SIGNAL, auto_reset=True):
        asked = kfd.CreateEventArgs(event_type=kind, auto_reset=auto_reset)
        return self.ioctl(self.kfd, kfd.CREATE_EVENT, asked).event_id

    def tell(self, request, event_id):
        self.ioctl(self.kfd, request, kfd.SetEventArgs(event_id))

    def wait(self, *ids, timeout=FOREVER, wait_for_all=False, age=0):
        self.data = (kfd.EventData * len(ids))(
            *(kfd.EventData(event_id=each, last_event_age=age) for each in ids)
        )
        self.args = kfd.WaitEventsArgs(ctypes.addressof(self.data), len(ids), wait_for_all, timeout, 99)
        return self.start(self.kfd, kfd.WAIT_EVENTS, self.args)

    def is_set(self, event_id, age=0):
        assert self.wait(event_id, timeout=0, age=age) == 0
        return {kfd.WAIT_RESULT_COMPLETE: True, kfd.WAIT_RESULT_TIMEOUT: False}[self.args.wait_result]


@pytest.fixture
def caller():
    return Waiter()


def test_ids_skip_zero_and_are_reused(caller):
    assert [caller.create(), caller.create(), caller.create(kfd.EVENT_HW_EXCEPTION)] == [1, 2, 1 << 30]
    caller.tell(kfd.DESTROY_EVENT, 1)
    assert caller.create() == 1


@pytest.mark.parametrize("auto_reset", [True, False])
def test_a_wait_consumes_only_an_auto_reset_event(caller, auto_reset):
    event = caller.create(auto_reset=auto_reset)
    assert not caller.is_set(event)
    caller.tell(kfd.SET_EVENT, event)
    assert [caller.is_set(event), caller.is_set(event)] == [True, not auto_reset]
    caller.tell(kfd.RESET_EVENT, event)
    assert not caller.is_set(event)


def test_waiting_for_all_blocks_until_the_last(caller):
    first, second = caller.create(), caller.create()
    call = caller.wait(first, second, wait_for_all=True)
    caller.tell(kfd.SET_EVENT, first)
    assert (call.poll(), call.deadline) == (None, None)
    caller.tell(kfd.SET_EVENT, second)
    assert (call.poll(), caller.args.wait_result) == (0, kfd.WAIT_RESULT_COMPLETE)


def test_a_wait_times_out_at_its_deadline(caller, monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 100.0)
    call = caller.wait(caller.create(), timeout=2500)
    assert (call.poll(), call.deadline) == (None, 102.5)
    monkeypatch.setattr(time, "monotonic", lambda: 102.5)
    assert (call.poll(), caller.args.wait_result) == (0, kfd.WAIT_RESULT_TIMEOUT)


def test_an_interrupted_wait_loses_no_signal(caller):
    event = caller.create()
    call = caller.wait(event)
    caller.tell(kfd.SET_EVENT, event)
    call.cancel()
    assert caller.is_set(event)


def test_an_old_age_shows_a_signal_that_another_wait_consumed(caller):
    event = caller.create()
    caller.tell(kfd.SET_EVENT, event)
    assert caller.is_set(event)
    assert caller.is_set(event, age=1)
    assert caller.data[0].last_event_age == 2
    assert not caller.is_set(event, age=2)


def test_destroying_an_event_fails_its_wait(caller):
    event = caller.create()
    call = caller.wait(event)
    caller.tell(kfd.DESTROY_EVENT, event)
    with fails_with(errno.EIO):
        call.poll()
    with fails_with(errno.EINVAL):
        caller.wait(event)
    assert caller.args.wait_result == kfd.WAIT_RESULT_FAIL


def test_a_reset_raises_one_hardware_exception(caller):
    event = caller.create(kfd.EVENT_HW_EXCEPTION)
    with fails_with(errno.EINVAL):
        caller.tell(kfd.SET_EVENT, event)
    call = caller.wait(event)
    assert call.poll() is None
    caller.change("hang", card=1)
    assert call.poll() == 0
    exception = caller.data[0].hw_exception_data
    assert (exception.gpu_id, exception.memory_lost) == (caller.machine.gpus[1].gpu_id, 1)
    caller.change("reset", card=1)
    assert not caller.is_set(event)
