"""The supervisor's loop: follows every process and thread of a program, from its start to their end."""

import errno
import os
import signal
import time
from _socket import CMSG_SPACE, socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from fakekfd.frontends.sandbox import dispatch, process_calls, ptrace, signals, support, timeouts
from fakekfd.frontends.sandbox.arch import ARCH
from fakekfd.frontends.sandbox.call import Answer, Call, Run, Shared
from fakekfd.frontends.sandbox.calls.table import HANDLERS
from fakekfd.frontends.sandbox.job import Job, Poller, Settings
from fakekfd.frontends.sandbox.messages import KILLED, Messenger
from fakekfd.frontends.sandbox.notifications import Listener
from fakekfd.frontends.sandbox.seccomp import PR_NEST, PR_SHIM
from fakekfd.frontends.sandbox.shim.availability import obstacle
from fakekfd.frontends.sandbox.tracees import TracedThread, ancestry
from fakekfd.linux.live import Live

if TYPE_CHECKING:
    from fakekfd.frontends.sandbox.debuggers.tracing import Tracing
    from fakekfd.frontends.sandbox.shim.loader import Shim

# Looks without reaping: a parent learns of its child's end only once the tracer has let go of it.
_PEEK = os.WEXITED | os.WSTOPPED | os.WNOWAIT | os.WNOHANG | ptrace.WAIT_ALL
_FILTER_STOP = ptrace.EVENT_SECCOMP << 8 | signal.SIGTRAP
_STOPS_BETWEEN_ROUNDS = 30
_SIGNALS = (signal.SIGCHLD, signal.SIGALRM, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_SIGNAL_SET_BYTES = _SIGNAL_INFO_BYTES = 128
_MOMENT = 0.001  # seconds
_KEEPS_REPLIES = (6, 18)


class Supervisor(Poller):
    def __init__(self, live: Live, settings: Settings, messenger: Messenger) -> None:
        super().__init__()
        self.shared = Shared(HANDLERS | process_calls.HANDLERS)
        self.shared.requests[PR_NEST] = self._nest
        self.shared.requests[PR_SHIM] = self._attach_shim
        self.shared.allows_shim = not obstacle()
        self.shared.handlers[ARCH.numbers["ptrace"]] = self._ptrace
        self._tracing: Tracing | None = None
        self._listener: Listener | None = None
        self._notified: Callable[[], None] = lambda: None
        self.root = Job(self.shared, live, settings, messenger)
        self.jobs = {self.root.run: self.root}
        self.last_to_end = 0  # a process whose end its parent has not been told of
        self._runs = self.shared.runs

    def start(self, program: int) -> None:
        self._meet(program)
        self.root.start(self, program)

    def serve(self, channel: socket) -> None:
        """Returns when every process has ended. The program sends its filter's listener through `channel`."""
        jobs = self.jobs
        try:
            self._watch_sources(channel)
            self._take_events()
            while jobs:
                for run in jobs:
                    if run.woken:
                        run.settle()
                        break
                else:
                    self._notified() if self._listener and self._listener.put_off else self.wait()
        except Exception as error:
            self.root.run.messenger.say(dispatch.bug_report("the program was killed", error))
            self.root.kill()
            for job in list(self.root.family()):
                job.finish(self)

    def _nest(self, call: Call) -> Answer:
        from fakekfd.frontends.sandbox.nesting import Host

        self.shared.requests[PR_NEST] = Host(self, self.shared, self.jobs, self._serve_only).answer
        return self.shared.requests[PR_NEST](call)

    def _serve_only(self, pid: int) -> None:
        """For a moment, in the middle of other work."""
        run = self._runs.get(pid)
        tids = set(run.threads[pid].process.threads) if run else set()
        for tid in tids:
            with suppress(ChildProcessError):
                if event := os.waitid(os.P_PID, tid, _PEEK & ~os.WEXITED):
                    self._take(event)
        if self._listener:
            self._listener.answer_only(tids, self._notified, _MOMENT)
        else:
            time.sleep(_MOMENT)

    def _ptrace(self, call: Call) -> Answer:
        if self._tracing is None:
            from fakekfd.frontends.sandbox.debuggers.tracing import Tracing

            self.shared.stop_shims()
            self._tracing = Tracing(self.shared, self._stopped)
        return self._tracing.answer(call)

    def load_shim(self) -> None:
        """Its code loads while the program is busy with its filter, and not at the first exec."""
        if self.shared.allows_shim:
            import fakekfd.frontends.sandbox.shim.loader  # noqa: F401

    def _attach_shim(self, call: Call) -> Answer:
        shim = self._shim_of(call.run)
        return shim.attach(call) if shim else -errno.EINVAL

    def _shim_of(self, run: Run) -> "Shim | None":
        if not self.shared.allows_shim:
            return None
        from fakekfd.frontends.sandbox.shim.loader import Shim

        if not isinstance(run.shim, Shim):
            run.shim = Shim(run)
        return run.shim

    def _watch_sources(self, channel: socket) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, _SIGNALS)
        mask = sum(1 << number - 1 for number in _SIGNALS).to_bytes(_SIGNAL_SET_BYTES, "little")
        signalled = ptrace.libc.signalfd(-1, mask, os.O_CLOEXEC)
        self.watch(signalled, partial(self._take_signals, signalled))
        self.watch(channel.fileno(), partial(self._take_listener, channel))

    def _take_listener(self, channel: socket) -> None:
        self.unwatch(channel.fileno())
        for _, _, data in channel.recvmsg(1, CMSG_SPACE(4))[1]:
            listener = self._listener = Listener(int.from_bytes(data, "little"))
            careful = support.is_chosen("careful") or support.host_is_before(_KEEPS_REPLIES)
            self._notified = partial(dispatch.notified, self._runs, listener, careful)
            self.watch(listener.descriptor, self._notified)

    def _take_signals(self, signalled: int) -> None:
        for number in os.read(signalled, _SIGNAL_INFO_BYTES * len(_SIGNALS))[::_SIGNAL_INFO_BYTES]:
            if number == signal.SIGCHLD:
                self._take_events()
            elif number == signal.SIGALRM:
                self.shared.alarm = None
                for run in self.jobs:
                    run.wake()
            else:
                self.root.run.messenger.say(KILLED)
                self.root.kill()

    def _take_events(self) -> None:
        for _ in range(_STOPS_BETWEEN_ROUNDS):
            if not self.jobs or not (event := os.waitid(os.P_ALL, 0, _PEEK)):
                return
            self._take(event)
        # The kernel reports the newest thread first, so busy ones would starve the rest.
        asked: set[int] = set()
        while tids := self._runs.keys() - asked:
            asked |= tids
            for tid in sorted(tids, key=lambda tid: tid == self._runs[tid].threads[tid].process.pid):
                with suppress(ChildProcessError):
                    if event := os.waitid(os.P_PID, tid, _PEEK):
                        self._take(event)

    def _take(self, event: os.waitid_result) -> None:
        if event.si_code == os.CLD_TRAPPED:
            with suppress(ptrace.Gone):
                self._stopped(event.si_pid, event.si_status)
        elif event.si_code == os.CLD_STOPPED:  # the watchdog
            os.waitid(os.P_PID, event.si_pid, os.WSTOPPED | os.WNOHANG)
        else:
            self._ended(event)

    def _stopped(self, tid: int, status: int) -> None:
        if (run := self._runs.get(tid)) is None:
            run = self._meet(tid)
            if self._tracing and self._tracing.holds_newborn(tid, status):
                return
        thread, call = run.threads[tid], run.stepping.get(tid)
        if self._tracing and self._tracing.stopped(thread, status):
            return
        if run.core.note_call(tid):
            run.wake()
        if status == _FILTER_STOP and call is None:
            dispatch.stopped(run, thread)
        elif status == ptrace.CALL_STOP and call:
            dispatch.advance(call)
        elif status == ptrace.CALL_STOP:
            timeouts.follow_restart(thread)
            dispatch.resume(run, thread)
        elif status >> 8:
            self._event(run, thread, status >> 8, status & 0xFF)
        else:
            signals.deliver(run, thread, status)

    def _meet(self, tid: int, parent: int = 0) -> Run:
        """A new thread may report before or after its parent does."""
        pid, parents_pid = ancestry(tid)
        parent = next((each for each in (parent, pid, parents_pid) if each in self._runs), 0)
        run = self._runs[tid] = self._runs.get(parent, self.root.run)
        run.core.note_birth(tid)
        run.threads.meet(tid, pid, run.threads.get(parent))
        if run.killed:
            os.kill(pid, signal.SIGKILL)
        return run

    def _event(self, run: Run, thread: TracedThread, event: int, stop_signal: int) -> None:
        thread.listening = event == ptrace.EVENT_STOP and stop_signal != signal.SIGTRAP
        if thread.listening:
            ptrace.resume(ptrace.LISTEN, thread.tid)  # until a SIGCONT
            return
        if event == ptrace.EVENT_STOP and thread.paused and thread.tid not in run.stepping:
            signals.end_pause(run, thread)
            return
        if event in ptrace.BIRTHS:
            child = ptrace.event_message(thread.tid)
            if child not in self._runs:
                with suppress(ChildProcessError):  # it has come and gone
                    os.waitid(os.P_PID, child, _PEEK)
                    self._meet(child, thread.tid)
            born = run.threads.get(child)
            if event == ptrace.EVENT_VFORK and born and not born.process.executed:
                born.process.scratch = thread.process.scratch  # it runs in its parent's memory
            if self._tracing:
                self._tracing.born(thread, child, event)
        elif event == ptrace.EVENT_EXEC:
            thread = self._executed(run, thread)
        dispatch.resume(run, thread)

    def _executed(self, run: Run, leader: TracedThread) -> TracedThread:
        """Whichever thread called exec now has the leader's id."""
        # If that was another thread, the kernel refuses every request until this stop has been collected.
        os.waitid(os.P_PID, leader.tid, os.WSTOPPED | os.WNOHANG | ptrace.WAIT_ALL)
        former = ptrace.event_message(leader.tid)
        self._runs.pop(former, None)
        caller = run.threads.forget(former) or leader
        for tid in (caller.tid, leader.tid):
            dispatch.abandon(run, tid)
        leader.process.end()
        leader.process.executed, leader.process.undumpable = True, False
        shim = self._shim_of(run)
        leader.process.awaits_shim, leader.process.has_shim = bool(shim and shim.suits(leader.tid)), False
        if run.trace:
            run.trace.commands[caller.command] += 1
        thread = run.threads[leader.tid] = TracedThread(leader.tid, leader.process, caller)
        self._runs[thread.tid] = run
        if self._tracing:
            self._tracing.executed(former, thread)
        run.core.note_birth(thread.tid)
        run.note_exit()
        return thread

    def _ended(self, event: os.waitid_result) -> None:
        tid = event.si_pid
        if self._tracing:
            self._tracing.ended(event)
        if run := self._runs.pop(tid, None):
            dispatch.abandon(run, tid)
            thread = run.threads.forget(tid)
            if thread and tid == thread.process.pid:
                thread.process.end()
                run.note_exit()
                killed = event.si_code == os.CLD_KILLED and event.si_status == signal.SIGKILL
                self._process_ended(self.jobs[run], tid, killed)
        if self.jobs:
            os.waitpid(tid, ptrace.WAIT_ALL)
        else:
            self.last_to_end = tid

    def _process_ended(self, job: Job | None, pid: int, killed: bool) -> None:
        """It may be the program of several jobs, as in `run A -- fakekfd run B -- program`."""
        while job:
            if job.program == pid:
                if killed:
                    job.kill()
                    self._reap(job)
                job.program_ended()
            if job.is_over and job.run in self.jobs:
                del self.jobs[job.run]
                job.finish(self)
                if job.outer and all(run.live is not job.run.live for run in self.jobs):
                    job.run.live.close()
            job = job.outer

    def _reap(self, job: Job) -> None:
        """Wait for killed processes, so that they are gone before the program's parent hears of its end."""
        for run in [each.run for each in job.family()]:
            for process in run.threads.processes():
                with suppress(OSError):  # the leader reports last
                    tids = map(int, os.listdir(f"/proc/{process.pid}/task"))
                    for tid in sorted(tids, key=lambda tid: tid == process.pid):
                        while (event := _next_event(tid)).si_code == os.CLD_TRAPPED:
                            ptrace.resume(ptrace.CONT, tid)
                        self._ended(event)


def _next_event(tid: int) -> os.waitid_result:
    event = os.waitid(os.P_PID, tid, _PEEK & ~os.WNOHANG)
    assert event
    return event
