"""A sweep from its spec to its report."""

import hashlib
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from distributed import Client

from nearmem.host_driver import progress
from nearmem.host_driver.tools import cores
from nearmem.models.errors import InputError, ToolError
from nearmem.sims.identity import file_digests, simulator
from nearmem.sims.report import write_report
from nearmem.sims.sweep.cluster import local_cluster, remote_cluster, run_all
from nearmem.sims.sweep.folder import SweepFolder
from nearmem.sims.sweep.inputs import Shipment, find_folder, find_inputs, inputs_of, worker_place
from nearmem.sims.sweep.programs import ProgramFolder, files_named
from nearmem.sims.sweep.spec import BUILD, FOLDER, PROGRAM, Point, Spec
from nearmem.sims.sweep.task import Outcome, Simulate, run_point

Places = Mapping[str, str]
"""Where each file that the spec names is to be found."""


class Command(NamedTuple):
    """What a sweep needs of the command that it runs."""

    simulate: Simulate
    check: Callable[[Point, Places], object]
    """Raises InputError for a point whose command line is bad."""
    files_read: Callable[[Point, Places], Iterable[Path]]
    """The files that a point reads without naming them, such as a kernel's headers."""


class Cluster(NamedTuple):
    """Where to run: under `scheduler`, or else in processes on this computer."""

    scheduler: str | None = None
    workers: int | None = None
    shared_disk: bool = False


def run_sweep(
    spec: Spec, out: Path, cluster: Cluster, command: Command
) -> tuple[dict[str, Any], list[Outcome]]:
    """Runs the points that `out` lacks, and gives the content of sweep.json and the failures."""
    inputs = find_inputs(spec.points(), spec.path.parent)
    places = {name: str(path) for name, path in inputs.items()}
    _require_a_valid_point(spec, places, command)
    read: set[Path] = set()
    beside = spec.path.parent.resolve()
    copied = {
        name: ProgramFolder(find_folder(name, beside), spec.path, out)
        for name in {point.text_of(FOLDER) for point in spec.points()} - {""}
    }
    in_copy = {
        name: {os.path.relpath(path, beside): path for path in each.files}
        for name, each in copied.items()
    }

    def files_of(point: Point) -> dict[str, Path]:
        unnamed = (path.resolve() for path in command.files_read(point, places))
        files = {os.path.relpath(path, beside): path for path in unnamed}
        read.update((files := files | inputs_of(point, inputs)).values())
        named = (path for key in (BUILD, PROGRAM) for path in files_named(point.text_of(key)))
        return files | in_copy.get(point.text_of(FOLDER), {}) | {str(path): path for path in named}

    folder = SweepFolder(out, spec, files_of)
    with folder.claimed():
        folder.summarise()
        missing, total = folder.missing(), len(folder.points)
        if folder.stale:
            progress.note(f"{len(folder.stale):,} stored points run again: {folder.stale[0]}.")
        progress.note(f"{total:,} points: {total - len(missing):,} done, {len(missing):,} to run.")
        try:
            if missing:
                with _packed(copied, out / "points") as archives:
                    # A shared disk need not hold `out`, so the archives are sent in any case.
                    sent = [*archives.values(), *sorted(read) * (not cluster.shared_disk)]
                    _run(folder, inputs | archives, sent, cluster, command.simulate)
        except KeyboardInterrupt:
            done = total - len(folder.missing())
            progress.note(f"{done:,} of {total:,} points are saved; the same command goes on.")
            raise
        finally:
            document = folder.summarise()
        write_report([document], out)
    return document, [each for each in folder.outcomes.values() if each.error]


def _require_a_valid_point(spec: Spec, places: Places, command: Command) -> None:
    """If no point even parses, the fault is the spec's, as with a misspelt preset."""
    errors = []
    for point in spec.points():
        try:
            command.check(point, places)
            return
        except InputError as error:
            errors.append(error)
    raise InputError(f"{spec.path}: {errors[0]}")


@contextmanager
def _packed(folders: Mapping[str, ProgramFolder], place: Path) -> Iterator[dict[str, Path]]:
    with ExitStack() as stack:
        archives = {name: place.resolve() / f"{n}.tar" for n, name in enumerate(sorted(folders))}
        for name, archive in archives.items():
            stack.callback(archive.unlink, missing_ok=True)
            folders[name].pack(archive)
        yield archives


def _run(
    folder: SweepFolder,
    inputs: Mapping[str, Path],
    sent: Sequence[Path],
    cluster: Cluster,
    simulate: Simulate,
) -> None:
    """`sent` holds the files that a scheduler's workers get: of the named `inputs`, and others."""
    missing = folder.missing()
    shipment = None
    if cluster.scheduler and sent:
        # Named after the folder, so that a rerun replaces what a killed sweep left behind.
        digests = file_digests({str(path): path for path in sent})
        name = hashlib.sha256(repr((folder.path.resolve(), digests)).encode()).hexdigest()[:16]
        shipment = Shipment(f"nearmem-{name}", sent)
    places = {
        name: worker_place(path) if shipment and path in sent else str(path)
        for name, path in inputs.items()
    }
    sent_as = shipment.name if shipment else None
    tasks = {
        key: partial(run_point, simulate, folder.points[key], places, sent_as, simulator())
        for key in missing
    }
    with (
        remote_cluster(cluster.scheduler)
        if cluster.scheduler
        else local_cluster(min(cluster.workers or cores(), len(missing))) as client,
        _shipped(client, shipment),
        progress.task("Sweeping", len(missing)) as advance,
    ):
        in_place = not shipment or cluster.shared_disk
        run_all(client, tasks, _Keeper(folder, len(missing), advance, in_place=in_place))


@contextmanager
def _shipped(client: Client, shipment: Shipment | None) -> Iterator[None]:
    if shipment is None:
        yield
        return
    try:
        try:
            client.register_plugin(shipment)
        except Exception as error:  # whatever a worker raised
            raise ToolError(
                f"the workers could not take the input files ({error}); "
                "each needs this release of nearmem, and room on its disk"
            ) from None
        yield
    finally:
        if client.status == "running":
            with suppress(Exception):  # tidying up must not hide the reason for it
                client.unregister_worker_plugin(shipment.name)


class _Keeper:
    """Saves each point as it ends, and says how far the sweep is."""

    def __init__(
        self, folder: SweepFolder, total: int, advance: progress.Advance, *, in_place: bool
    ) -> None:
        """`in_place` says that the workers read the user's files, and no copies of them."""
        self._in_place = in_place
        self._folder, self._total, self._advance = folder, total, advance
        self._done = 0
        self._start_s = self._next_summary_s = time.monotonic()

    def __call__(self, key: str, outcome: Outcome) -> None:
        if self._in_place:
            self._folder.require_unchanged_files(key)
        self._folder.keep(key, outcome)
        self._done += 1
        self._advance(1)
        now_s = time.monotonic()
        left_s = (now_s - self._start_s) / self._done * (self._total - self._done)
        state = f"failed: {outcome.error}" if outcome.error else "done"
        left = f" (about {progress.duration(left_s)} left)" if self._done < self._total else ""
        progress.note(f"[{self._done}/{self._total}] {self._folder.points[key]}: {state}{left}")
        if now_s >= self._next_summary_s:  # in at most 5% of the time, however large the sweep
            self._folder.summarise()
            self._next_summary_s = now_s + 20 * (time.monotonic() - now_s)
