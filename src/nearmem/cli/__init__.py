"""The command line: a thin layer over the Python API.

A command is a module named after it, with a docstring for its help, and

    def add_arguments(parser: ArgumentParser) -> None
    def simulate(args: Namespace, setup: Setup) -> Result
    def run(args: Namespace) -> None                          instead, if it simulates nothing

One that has `simulate` gets the common options, and has its result printed and saved. It may have

    ENGINES                   the engines that it supports
    MACHINE                   its default preset
    METRICS                   the metrics that its table shows
    show(result, args)        prints the result in its own way
    exit_status(result)       the status of a run that ended without an error
    files_read(args, setup)   for sweeps: the files that it reads and its options do not name

A command that runs one of the user's finds the words after `--` in `args.command`.
"""
