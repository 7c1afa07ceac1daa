"""What happens around every command: progress, the output folder, printing."""

import json
from argparse import Namespace
from contextlib import ExitStack
from functools import partial
from types import ModuleType

from threadpoolctl import threadpool_limits

from nearmem.cli.console import progress_listener, show_result
from nearmem.cli.options import setup_from
from nearmem.cli.output import printing
from nearmem.host_driver import progress
from nearmem.sims.report import PAGE
from nearmem.sims.result import Result
from nearmem.sims.setup import Setup
from nearmem.sims.unused_keys import name_unused_keys


def execute(module: ModuleType, args: Namespace) -> int:
    """Runs the command, and gives its exit status."""
    with progress.listening(progress_listener()):
        if not hasattr(module, "simulate"):
            module.run(args)
            return 0
        with ExitStack() as finishing:
            if args.out:
                from nearmem.sims import store  # only with --out, since it is slow to import

                finishing.enter_context(store.claimed(args.out, resume=args.resume))
            result = _run(module, args, setup := setup_from(args))
            # These run last to first, whatever fails: the result is saved, and then printed.
            finishing.callback(_show, module, result, args)
            if args.out:
                finishing.callback(store.save_result, result, args.out, resume=args.resume)
            _add_sensitivity(module, args, setup, result)
        if args.out:
            progress.note(f"Saved in {args.out}; open {args.out / PAGE}")
    return int(module.exit_status(result)) if hasattr(module, "exit_status") else 0


def simulate(module: ModuleType, args: Namespace) -> Result:
    """Runs the command without printing or saving its result."""
    result = _run(module, args, setup := setup_from(args))
    _add_sensitivity(module, args, setup, result)
    return result


def _run(module: ModuleType, args: Namespace, setup: Setup) -> Result:
    with threadpool_limits(1):
        result = name_unused_keys(module.simulate(args, setup), setup.machine)
    if setup.checkpoints:
        setup.checkpoints.annotate(result)
    return result


def _add_sensitivity(module: ModuleType, args: Namespace, setup: Setup, result: Result) -> None:
    if args.sensitivity:
        from nearmem.sims.sensitivity import add_sensitivity

        with threadpool_limits(1):
            add_sensitivity(result, setup, partial(module.simulate, args))


def _show(module: ModuleType, result: Result, args: Namespace) -> None:
    with printing():
        if args.json:
            print(json.dumps(result.to_json(), indent=1))
        elif hasattr(module, "show") and not args.sensitivity:
            module.show(result, args)
        else:
            show_result(result, getattr(module, "METRICS", None))
