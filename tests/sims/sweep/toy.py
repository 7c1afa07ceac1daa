"""A stand-in for a simulation, which workers import. Its options make it misbehave on demand."""

import os
import signal
import sys
import time
from pathlib import Path

from nearmem.models.errors import InputError, MismatchError
from nearmem.sims.result import Result, Run


def simulate(argv, start):
    options = dict(word[2:].split("=", 1) for word in argv if word.startswith("--"))
    n, folder = options["n"], Path(options["log"])
    with (folder / "started").open("a") as log:
        print(n, os.getpid(), file=log)
    while (folder / f"hold-{n}").exists():
        time.sleep(0.02)
    if n == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if failure := {"bad": InputError, "wrong": MismatchError, "bug": KeyError}.get(n):
        raise failure(f"=point {n}")
    path = Path(argv[1])
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    metrics = {"total": int(n) + sum(int(file.read_text()) for file in files)}
    run = Run(name="toy", engine="model", time_s=1.0, metrics=metrics, bottleneck=str(path.parent))
    return Result(command="toy", config={"input": argv[1]}, runs=[run])


def add_arguments(parser):
    for name in ("input", "--n", "--log"):
        parser.add_argument(name)


if __name__ == "__main__":
    from nearmem.cli import main
    from nearmem.sims import report
    from tests.sims.sweep import toy

    if os.environ.get("TOY_WITHOUT_REPORT"):  # which spares the import of Matplotlib
        report.write_report = lambda *_: None
    sys.modules["nearmem.cli.toy"], main.COMMANDS["toy"], main.simulate = toy, "", toy.simulate
    sys.exit(main.main())
