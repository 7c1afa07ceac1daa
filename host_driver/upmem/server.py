"""Runs a user's command, and serves the host programs that it starts."""

import os
import selectors
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from nearmem.host_driver.blocks.dpu.driver import DpuDriver
from nearmem.host_driver.upmem import sdk
from nearmem.host_driver.upmem.protocol import SOCKET_VARIABLE, Connection
from nearmem.host_driver.upmem.session import Session, Totals
from nearmem.models.errors import InputError

_LOOK_S = 0.02  # between two looks at whether the command has ended
_STDERR = 2
_KILLED = 128  # as in a shell, this plus the signal's number is the status of a killed command


def run_command(
    command: Sequence[str],
    totals: Totals,
    allocate: Callable[[int], DpuDriver],
    *,
    all_dpus: int,
    output_to_stderr: bool = False,
) -> int:
    """Gives the command's exit status. The simulator is this process, behind a private socket."""
    if sys.platform != "linux":
        raise InputError("programs for UPMEM's SDK need Linux")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="nearmem-")))
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        # By way of /proc, the name fits a socket's 108 bytes however long the folder's is.
        stack.callback(os.close, handle := os.open(folder, os.O_RDONLY))
        listener.bind(name := f"/proc/{os.getpid()}/fd/{handle}/socket")
        listener.listen()
        environment = (
            os.environ | sdk.environment(totals.machine.dpu, folder) | {SOCKET_VARIABLE: name}
        )
        sys.stdout.flush()
        try:
            child = subprocess.Popen(
                command, env=environment, stdout=_STDERR if output_to_stderr else None
            )
        except OSError as error:
            raise InputError(f"cannot run {command[0]}: {error.strerror}") from None
        stack.enter_context(_ending_with_us(child))
        _serve(listener, child, lambda connection: Session(connection, totals, allocate, all_dpus))
    return child.returncode if child.returncode >= 0 else _KILLED - child.returncode


def _serve(
    listener: socket.socket,
    child: "subprocess.Popen[bytes]",
    new_session: Callable[[Connection], Session],
) -> None:
    sessions: dict[socket.socket, Session] = {}

    def end(channel: socket.socket) -> None:
        selector.unregister(channel)
        channel.close()
        sessions.pop(channel).close()

    with selectors.DefaultSelector() as selector:
        selector.register(listener, selectors.EVENT_READ, listener)
        try:
            while child.poll() is None:
                for channel in (key.data for key, _ in selector.select(_LOOK_S)):
                    if channel is listener:
                        channel = listener.accept()[0]
                        sessions[channel] = new_session(Connection(channel))
                        selector.register(channel, selectors.EVENT_READ, channel)
                        continue
                    try:
                        sessions[channel].serve()
                    except ConnectionError:
                        end(channel)
        finally:
            for channel in list(sessions):
                end(channel)


@contextmanager
def _ending_with_us(child: "subprocess.Popen[bytes]") -> Iterator[None]:
    """If this process is interrupted, terminated or fails, the command's processes end too."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(_KILLED + number))
            stack.callback(signal.signal, signal.SIGTERM, before)
        try:
            yield
        finally:
            if child.poll() is None:
                for process in psutil.Process(child.pid).children(recursive=True):
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
                child.kill()
                child.wait()
