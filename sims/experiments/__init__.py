"""One package for each command, with `settings`, `run`, `verify` and `summary`."""
