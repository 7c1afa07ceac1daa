"""Dask: a cluster of this computer's cores, or one that exists, and keeping it busy."""

from __future__ import annotations  # before Dask 2025.11, `Future[…]` cannot be evaluated

import asyncio
import logging
import os
import signal
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker
from typing import Any

import psutil
from distributed import Client, Future, KilledWorker, LocalCluster, wait

from nearmem.host_driver import progress
from nearmem.host_driver.tools import cores
from nearmem.models.errors import InputError, NearmemError
from nearmem.sims.sweep.task import Outcome

_CONNECT_S = 10
_POLL_S = 1
_GRACE_S = 0.1
_LOOPBACK = "127.0.0.1"


@contextmanager
def local_cluster(workers: int) -> Iterator[Client]:
    """A process for each worker. Nothing listens beyond the loopback interface."""
    with _quiet_logs():
        with _sheltered_from_ctrl_c():
            cluster = LocalCluster(
                n_workers=0,
                threads_per_worker=1,
                processes=True,
                host=_LOOPBACK,
                dashboard_address=None,
                # Without this, an older Dask serves each worker's status on every interface.
                worker_dashboard_address=f"{_LOOPBACK}:0",
                scheduler_kwargs={"dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"},
                memory_limit=0,  # Dask would pause a large point for ever, having nothing to spill
                silence_logs=logging.CRITICAL + 1,
                env={"NEARMEM_THREADS": str(max(1, cores() // workers))},
            )
        try:
            cluster.scale(workers)
            with Client(cluster) as client:
                yield client
        finally:
            cluster.sync(_stop_workers, cluster)
            cluster.close()


async def _stop_workers(cluster: Any) -> None:
    """Stops the workers at once. Dask itself would wait for the tasks that are still running."""
    nannies = list(cluster.workers.values())
    started: list[psutil.Process] = []  # by the points, such as a build or a host program
    for pid in filter(None, (nanny.pid for nanny in nannies)):
        with suppress(psutil.NoSuchProcess):
            started += psutil.Process(pid).children(recursive=True)
    closing = asyncio.gather(*(nanny.close() for nanny in nannies), return_exceptions=True)
    # A short timeout for `close` would leave an older Dask half closed, and waiting for ever.
    await asyncio.wait([closing], timeout=_GRACE_S)
    for pid in filter(None, (nanny.pid for nanny in nannies)):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    for process in started:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    await closing


@contextmanager
def remote_cluster(address: str) -> Iterator[Client]:
    with _quiet_logs():
        try:
            client = Client(address, timeout=_CONNECT_S)
        except (OSError, ValueError, ImportError) as error:
            raise InputError(
                f"--scheduler {address}: expected a Dask scheduler at tcp://HOST:PORT: {error}"
            ) from None
        with client:
            yield client


@contextmanager
def _sheltered_from_ctrl_c() -> Iterator[None]:
    """A terminal interrupts the workers too, unless the thread that starts them blocks it."""
    resource_tracker.ensure_running()  # now, since starting it lifts the block
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def _quiet_logs() -> Iterator[None]:
    """Dask logs a traceback for each event that is handled, and reported in words, here."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        yield
    finally:
        logging.disable(before)


def run_all(
    client: Client,
    tasks: Mapping[str, Callable[[], Outcome]],
    keep: Callable[[str, Outcome], None],
) -> None:
    """Calls `keep` for each task as it ends. Dask runs a task again if its worker dies."""
    waiting, said = list(tasks)[::-1], ""
    running: dict[Future[Outcome], str] = {}
    try:
        while waiting or running:
            threads, trouble = _capacity(client)
            if trouble and trouble != said:
                progress.note(trouble)
            said = trouble
            # A task for each thread: one that queued behind a crashing point would share its
            # blame. With no thread, one task shows an adaptive cluster that there is work.
            while waiting and len(running) < max(1, threads):
                key = waiting.pop()
                running[client.submit(tasks[key], pure=False)] = key
            with suppress(TimeoutError, CancelledError):
                wait(list(running), _POLL_S, return_when="FIRST_COMPLETED")
            _collect(running, keep)
    except KeyboardInterrupt:
        _collect(running, keep)
        raise


def _capacity(client: Client) -> tuple[int, str]:
    """The threads that take tasks, and a sentence if there is a reason why others do not."""
    workers = _workers(client)
    threads = sum(count for count, is_paused in workers if not is_paused)
    if paused := sum(is_paused for _, is_paused in workers):
        return threads, (
            f"Dask has paused {paused} of {len(workers)} workers for lack of memory, so "
            f"{'the sweep is slower' if threads else 'no further point can start'}. If that lasts, "
            "restart them with a higher --memory-limit; the finished points are kept."
        )
    is_empty = not workers and client.cluster is None
    return threads, "The scheduler has no workers; waiting for one to join." * is_empty


def _workers(client: Client) -> list[tuple[int, bool]]:
    """Each worker's threads, and whether it has paused."""
    if client.status == "running":
        with suppress(OSError, AttributeError, CancelledError):
            # `scheduler_info` lists only some of the workers, by an argument that an older Dask
            # lacks. A lambda is sent whole, so the scheduler need not have nearmem.
            found: list[tuple[int, bool]] = client.run_on_scheduler(
                lambda dask_scheduler: [
                    (each.nthreads, each.status.name == "paused")
                    for each in dask_scheduler.workers.values()
                ]
            )
            return found
    raise _lost()


def _collect(running: dict[Future[Outcome], str], keep: Callable[[str, Outcome], None]) -> None:
    for future in [each for each in running if each.done()]:
        try:
            outcome = future.result(_POLL_S)
        except TimeoutError:
            continue  # its worker died before we fetched it, so it runs again
        except KilledWorker:
            outcome = Outcome.of_failure(NearmemError("it killed its workers; out of memory?"))
        except (CancelledError, OSError):
            raise _lost() from None
        except Exception as error:  # as from a worker that lacks nearmem
            outcome = Outcome.of_failure(error)
        keep(running[future], outcome)
        del running[future]
        future.release()  # or Dask would compute it again if the worker that holds it dies


def _lost() -> NearmemError:
    return NearmemError("lost the scheduler; the same command goes on from the finished points")
