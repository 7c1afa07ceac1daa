"""From what a user names as the optimizer, to its object."""

import numpy as np

from nearmem.models import arguments
from nearmem.models.errors import InputError
from nearmem.models.optimizers import OPTIMIZERS, Optimizer
from nearmem.sims.own_code import load_class, names_file, require_complete, require_plain_name

OptimizerChoice = str | Optimizer | type[Optimizer]
"""A name, a Python file that defines a subclass, the subclass, or an object of it."""


def find_optimizer(choice: OptimizerChoice) -> Optimizer:
    if isinstance(choice, str):
        if not names_file(choice):
            return OPTIMIZERS[arguments.choice("optimizer", choice, OPTIMIZERS)]
        choice = load_class(choice, Optimizer)
    if isinstance(choice, type) and issubclass(choice, Optimizer):
        require_complete(choice)
        choice = choice()
    if not isinstance(choice, Optimizer):
        raise InputError(f"optimizer = {choice!r}: expected a name, or a subclass of Optimizer")
    # The pooling units go by the name, so a changed rule must not pass for a built-in one.
    if type(OPTIMIZERS.get(choice.name, choice)) is not type(choice):
        raise InputError(f"{choice.name!r} is a built-in optimizer; give yours its own `name`")
    require_plain_name("an optimizer", choice.name)
    if not isinstance(size := choice.state_size(1), int | np.integer) or size < 0:
        raise InputError(f"{choice.name}: state_size gave {size!r}; expected 0 or more floats")
    return choice
