"""The harness's end of a worker: a process that may crash, hang, flood or lie.

A worker is frozen except while it serves a request. So its idle thread pools cannot spin on the
cores that another worker is being timed on, and it can compute only while the harness watches.
"""

import contextlib
import json
import os
import pickle
import random
import re
import secrets
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Concatenate, NamedTuple, NoReturn, ParamSpec, TypeVar, get_type_hints

import numpy as np
import psutil
from pydantic import TypeAdapter

from gemmladder.errors import HarnessError, KernelFailed
from gemmladder.results.outcomes import Failure, FailureKind
from gemmladder.units import gibibytes
from gemmladder.worker.clock import Stopwatch
from gemmladder.worker.confinement import Confinement
from gemmladder.worker.forking import Fork, python_running, server_for, variables_for_workers
from gemmladder.worker.mailbox import Mailbox
from gemmladder.worker.restrictions import CALLED_A_LIBRARY
from gemmladder.worker.scratch import TOO_MUCH, is_overfull

P = ParamSpec("P")
T = TypeVar("T")

POLL_SECONDS = 0.05
WATCH_SECONDS = 0.002  # the longest wait for a look. Each is random, so none keeps step with calls
COMPILE_SECONDS = 300  # for which Numba may go on, whatever the timeout
MAX_THREADS = 1024
KEPT_OUTPUT = 2000  # bytes
MAX_REPLY = 2**24

_COMPILERS = (b"numba/core/dispatcher.py", b"triton/compiler/compiler.py")
_BOOT_FRAME = '  File "<string>", line 1 in <module>\n'
# Its input closes when the harness ends, even by SIGKILL, so no worker is ever left behind.
_REAPER = """
read -r _; kill -s KILL -- "-$1"
rm -rf -- "$2" || { chmod -R u+rwx -- "$2"; rm -rf -- "$2"; }
"""


class Limits(NamedTuple):
    seconds: float
    bytes: float


@cache
def _reply_of(method: Callable[..., object]) -> TypeAdapter:
    return TypeAdapter(get_type_hints(method, include_extras=True)["return"])


class Worker:
    def __init__(
        self,
        service: str,
        variables: dict[str, str],
        confinement: Confinement | None = None,
        preloads: Sequence[str] = (),
    ) -> None:
        """Start `service`, a module with a `Service` class, from a server that has `preloads`."""
        self.is_own: Callable[[str], bool] = lambda file: False  # is it the kernel's?
        self.mailbox = Mailbox.create()
        self.elapsed = 0.0  # for how long the last request had the worker running
        self.charged = 0.0  # how much of that counted against its limits
        self.peak_memory = 0
        self.closed = False
        self._printed = b""
        self._read: set[bytes] = set()
        self._confinement = confinement
        self._seconds_left = confinement.seconds if confinement else float("inf")
        self._look: Callable[[], None] | None = None
        scratch = Path(tempfile.mkdtemp(prefix="gemmladder-")).resolve()
        if confinement:
            confinement.furnish(scratch)
        self._scratch = scratch
        self._stack_dump = scratch / "stack"
        their_requests, self._requests = os.pipe()
        self._replies, their_replies = os.pipe()
        self._output, their_output = os.pipe()
        os.set_blocking(self._output, False)
        shared = (their_requests, their_replies, self.mailbox.descriptor)
        wrapper = confinement.wrapper(scratch) if confinement else []
        folder = scratch if confinement else Path.cwd()

        def environment(home: Path | None) -> dict[str, str]:
            # Numba's disk cache misses edits to other files, so each worker has an empty one.
            own = {"NUMBA_CACHE_DIR": str(scratch)} | variables
            if confinement:
                return own | confinement.variables(home)
            return variables_for_workers() | own

        self._process: Fork | subprocess.Popen
        if wrapper or sys.platform != "linux":  # macOS's libraries do not survive a fork
            self._process = subprocess.Popen(
                [*wrapper, *python_running("serve", service, self._stack_dump, *shared)],
                stdin=subprocess.DEVNULL,
                stdout=their_output,
                stderr=their_output,
                pass_fds=shared,
                env=environment(scratch),
                cwd=folder,
                start_new_session=True,
            )
        else:
            request = {"arguments": [service, str(self._stack_dump)], "folder": str(folder)}
            self._process = Fork(
                server_for([service, *preloads], environment(None)),
                request | {"variables": environment(scratch)},
                [their_output, *shared],
            )
        self._pid = None if wrapper else self._process.pid
        self._reaper = subprocess.Popen(
            ["/bin/sh", "-c", _REAPER, "reaper", str(self._process.pid), str(scratch)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        for descriptor in (their_requests, their_replies, their_output):
            os.close(descriptor)

    def request(
        self,
        limits: Limits,
        method: Callable[Concatenate[Any, P], T],
        /,
        *positional: P.args,
        **keywords: P.kwargs,
    ) -> T:
        """Call a method of the service's protocol, and validate its reply."""
        if self.closed:
            raise KernelFailed(Failure(kind="error", message="it had already been stopped"))
        identity = secrets.token_hex(8)
        message = pickle.dumps((identity, method.__name__, positional, keywords))
        with contextlib.suppress(BrokenPipeError):  # waiting will say why it has gone
            os.write(self._requests, message)
        self._stopwatch = Stopwatch(self.pid)
        start = time.perf_counter()
        self._signal(signal.SIGCONT)
        try:
            line = self._wait(*limits)
        except KeyboardInterrupt:  # its reply would be taken for the next request's
            self.close()
            raise
        self._signal(signal.SIGSTOP)
        self.elapsed = time.perf_counter() - start
        self.charged = self._stopwatch.read(was_working=True)
        self._seconds_left -= self.charged
        self._limit_scratch()
        try:
            reply = json.loads(line)
            if reply["id"] != identity:
                self.reject()
            if "unsupported" in reply:
                raise HarnessError(str(reply["unsupported"]))
            if "failure" not in reply:
                return _reply_of(method).validate_python(reply["result"])
            # Through JSON's escapes, a message can hold code points that UTF-8 cannot.
            fields = json.dumps(reply["failure"], ensure_ascii=False).encode(errors="replace")
            failure = Failure.model_validate_json(fields)
        except (ValueError, TypeError, LookupError, RecursionError):
            self.reject()
        raise KernelFailed(failure)

    @property
    def pid(self) -> int:
        """Of Python, which bubblewrap starts below two processes of its own."""
        if self._pid is None:
            with contextlib.suppress(psutil.Error, IndexError):
                self._pid = psutil.Process(self._process.pid).children()[0].children()[0].pid
        return self._pid or self._process.pid

    @contextlib.contextmanager
    def off_the_clock(self) -> Iterator[None]:
        """For the harness's own work, which must not use up a submission's time."""
        seconds_left, self._seconds_left = self._seconds_left, float("inf")
        try:
            yield
        finally:
            self._seconds_left = seconds_left

    @contextlib.contextmanager
    def watched(self, look: Callable[[], None]) -> Iterator[None]:
        """During requests, pause the worker every millisecond or so and call `look`."""
        self._look = look
        try:
            yield
        finally:
            self._look = None

    def read(self, offset: int, *arrays: np.ndarray) -> None:
        """Fill the arrays from the mailbox."""
        try:
            self.mailbox.read(offset, *arrays)
        except EOFError:
            self.reject()

    def read_bytes(self, size: int, limit: int) -> bytes:
        """As many as the worker says that it wrote."""
        if not 0 < size <= limit:
            self.reject()
        self.read(0, data := np.empty(size, np.uint8))
        return data.tobytes()

    def reject(self) -> NoReturn:
        self._fail("crash", "it broke the worker's line to the harness")

    @property
    def printed(self) -> str:
        """The end of what the worker has printed."""
        if not self.closed:
            self._drain_output()
        return self._printed.decode(errors="replace").strip()

    def files_read(self, forget: bool = False) -> set[bytes]:
        """The names of those that it has opened. In grading nothing is stored by them."""
        if not (self.closed or self._confinement):
            log = self._stack_dump.with_name("read")
            with contextlib.suppress(OSError):
                self._read.update(filter(None, log.read_bytes().split(b"\0")))
                os.truncate(log, 0)
        if forget:
            self._read.clear()
        return self._read

    def cpu_seconds(self) -> float:
        with contextlib.suppress(psutil.Error):
            return sum(psutil.Process(self.pid).cpu_times()[:4])
        return 0

    def close(self) -> None:
        if self.closed:
            return
        self._drain_output()
        self.files_read()
        self.closed = True
        self._reaper.communicate()
        self._process.kill()
        self._process.wait()
        self.mailbox.close()
        for descriptor in (self._requests, self._replies, self._output):
            os.close(descriptor)

    def _wait(self, timeout: float, memory: float) -> bytes:
        next_look = time.monotonic() + POLL_SECONDS
        deadline, was_compiling = min(timeout, self._seconds_left), False
        reply, looks, watched = b"", 0, [self._replies, self._output]
        while not reply.endswith(b"\n"):
            patience = random.uniform(0, WATCH_SECONDS) if self._look else POLL_SECONDS
            for ready in select.select(watched, [], [], patience)[0]:
                data = os.read(ready, 2**16)
                if not data:
                    watched.remove(ready)
                elif ready == self._replies:
                    reply += data
                else:
                    self._printed = (self._printed + data)[-KEPT_OUTPUT:]
            if len(reply) > MAX_REPLY:
                self.reject()
            if self._look and not reply:
                self._signal(signal.SIGSTOP)
                self._look()
                self._signal(signal.SIGCONT)
            if reply.endswith(b"\n") or time.monotonic() < next_look:
                continue
            next_look, looks = time.monotonic() + POLL_SECONDS, looks + 1
            self._limit_scratch()
            if (status := self._process.poll()) is not None:
                self._fail_for_exit(status)
            # Finding child processes is slow enough to disturb a timing, so it is done seldom.
            if self.measure_memory(with_children=looks % 10 == 0) > memory:
                message = f"it used more than {gibibytes(memory)} of memory"
                hint = (
                    f"Look for a large temporary{', or raise --memory' * (not self._confinement)}."
                )
                self._fail("memory", message, hint)
            if self._stopwatch.read() > deadline:
                # A compiler is given longer, and the call that follows it a full `timeout`.
                is_compiling = self._is_compiling()
                later = min(deadline + timeout, self._seconds_left)
                if (was_compiling or is_compiling) and deadline < min(later, COMPILE_SECONDS):
                    deadline, was_compiling = later, is_compiling
                    continue
                hint = "Look for a loop that never ends."
                hint += " If it is only slow, raise --timeout." * (not self._confinement)
                self._fail("hang", f"it timed out, still running after {deadline:.3g} s", hint)
        return reply

    def _limit_scratch(self) -> None:
        if self._confinement and is_overfull(self._scratch, self.pid):
            self._fail("error", TOO_MUCH, "A kernel needs no files.")

    def _is_compiling(self) -> bool:
        """By its stack, which is also left for a failure to name its line."""
        with contextlib.suppress(OSError):
            os.truncate(self._stack_dump, 0)
            os.kill(self.pid, signal.SIGUSR1)
            time.sleep(0.2)
            stack = self._stack_dump.read_bytes()
            return any(compiler in stack for compiler in _COMPILERS)
        return False

    def measure_memory(self, with_children: bool) -> int:
        used = 0
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(self.pid)
            children = process.children(recursive=True) if with_children else []
            is_ours = self._confinement and self._pid
            if is_ours and (children or process.num_threads() > MAX_THREADS):
                self._fail("error", f"it started a process, or over {MAX_THREADS} threads")
            for member in [process, *children]:
                used += member.memory_info().rss
        self.peak_memory = max(self.peak_memory, used)
        return used

    def _fail_for_exit(self, status: int) -> NoReturn:
        if self._confinement and status == CALLED_A_LIBRARY:
            self._fail("error", "it calls BLAS, cuBLAS or PyTorch", "Write the loops yourself.")
        if self._confinement and status - 128 in signal.valid_signals():  # as bubblewrap tells it
            status = 128 - status
        if status >= 0:
            self._fail("exit", f"it exited with status {status} before it had finished")
        if -status == signal.SIGKILL and self._confinement:  # it was within its own limit
            self.close()
            raise HarnessError("the system killed it, most likely because the machine was full")
        if -status == signal.SIGKILL:
            self._fail("memory", "the system killed it, most likely for want of memory")
        name = next((known.name for known in signal.Signals if known == -status), "a signal")
        hint = "Look for an index out of range: NUMBA_BOUNDSCHECK=1 makes Numba raise an error."
        self._fail("crash", f"it crashed with {name} ({signal.strsignal(-status)})", hint)

    def _fail(self, kind: FailureKind, message: str, hint: str | None = None) -> NoReturn:
        failure = Failure(kind=kind, message=message, hint=hint)
        with contextlib.suppress(OSError):
            stack = self._stack_dump.read_bytes().decode("unicode_escape", errors="replace")
            for file, line in re.findall(
                r'File "(.+)", line (\d+)', stack.replace(_BOOT_FRAME, "")
            ):
                if self.is_own(file):
                    failure.file, failure.line = file, int(line)
                    break
        self.close()
        raise KernelFailed(failure)

    def _drain_output(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._printed = (self._printed + os.read(self._output, 2**20))[-KEPT_OUTPUT:]

    def _signal(self, number: signal.Signals) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)
