"""What a person sees in the terminal. Users' text is never read as markup."""

import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from nearmem.cli.output import tell
from nearmem.host_driver.progress import Advance, Listener
from nearmem.models.text import printable
from nearmem.sims.report import tables
from nearmem.sims.result import Result

_PIPED_WIDTH = 120


class ProgressLines(Listener):
    """Progress on a stderr that is no terminal: a line for each outermost task."""

    def __init__(self) -> None:
        self._depth = 0

    @contextmanager
    def task(self, description: str, total: float | None) -> Iterator[Advance]:
        if not self._depth:
            self.note(f"{description}…")
        self._depth += 1
        try:
            yield lambda amount: None
        finally:
            self._depth -= 1

    def note(self, text: str) -> None:
        tell(text)


class ProgressBars(Listener):
    """Progress on a terminal's stderr."""

    def __init__(self, console: Console) -> None:
        from rich import progress  # slow to import, and a log needs none of it

        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(),
            console=console,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
        )

    @contextmanager
    def task(self, description: str, total: float | None) -> Iterator[Advance]:
        if not self._bars.tasks:
            self._bars.start()
        task = self._bars.add_task(printable(description), total=total)
        try:
            yield lambda amount: self._bars.advance(task, amount)
        finally:
            self._bars.remove_task(task)
            if not self._bars.tasks:
                self._bars.stop()

    def note(self, text: str) -> None:
        self._bars.console.print(printable(text), soft_wrap=True)


def progress_listener() -> Listener:
    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    return ProgressBars(console) if console.is_terminal else ProgressLines()


class _Stdout(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit with 1, which is the status of a mismatch


def stdout() -> Console:
    console = _Stdout(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _PIPED_WIDTH
    return console


def _text(text: str) -> Text:
    return Text(printable(text))


def show_table(table: tables.TextTable) -> None:
    shown = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading, is_text in zip(table.header, table.text_columns, strict=True):
        shown.add_column(_text(heading), justify="left" if is_text else "right", overflow="fold")
    for row in table.rows:
        shown.add_row(*map(_text, row))
    console = stdout()
    if table.title:
        console.print(printable(table.title), style="bold")
    console.print(shown)
    console.print()


def show_text(text: str, *, then_gap: bool = False) -> None:
    console = stdout()
    for line in printable(text).splitlines():
        is_command = line.startswith("  nearmem ")  # which must survive being copied
        text = line if is_command else textwrap.fill(line, min(console.width, 100))
        console.print(text, soft_wrap=True)
    if then_gap:
        console.print()


def show_result(result: Result, metrics: Sequence[str] | None = None) -> None:
    document = result.to_json()
    show_table(tables.summary(document["runs"], metrics))
    for table in tables.details(document):
        show_table(table)
    for line in tables.remarks(document["runs"]):
        show_text(line)
    if result.verdict:
        stdout().print()
        show_text(result.verdict)
    for remark in result.remarks:
        show_text(f"Note: {remark}")
