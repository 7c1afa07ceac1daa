"""Verilog that starts as a chip without initial values does: with noise in all of its state."""

import random
import re

_MODULE = re.compile(r"^module .*?^(?=endmodule)", re.MULTILINE | re.DOTALL)
_NAME = r"(\\\S+ |\w+)"
_REGISTER = re.compile(rf"^  reg (?:\[(\d+):0\] )?{_NAME}( \[(\d+):0\])?( = .*)?;$", re.MULTILINE)
_CLOCKED = re.compile(rf"{_NAME}(?:\[[\d:]+\])? <= ")
_CONTENTS = re.compile(r"^  initial begin\b.*?^  end\n", re.MULTILINE | re.DOTALL)


def with_random_state(verilog, seed):
    """Replaces the initial value of every flip-flop and of every memory word, in ROMs too."""
    seeds = random.Random(seed)
    return _MODULE.sub(lambda module: _randomized(module[0], seeds.getrandbits(31)), verilog)


def _randomized(module, seed):
    if "$readmemh" in module:  # the selector of a planted mutation
        return module
    clocked, statements = set(_CLOCKED.findall(module)), []

    def declaration(found):
        top_bit, name, is_memory, last_word, initial = found.groups()
        if not is_memory and name not in clocked:
            return found[0]
        noise = f"{{{', '.join(['$random(noise_seed)'] * (int(top_bit or 0) // 32 + 1))}}}"
        if is_memory:
            loop = f"for (noise_at = 0; noise_at <= {last_word}; noise_at = noise_at + 1)"
            statements.append(f"{loop} {name}[noise_at] = {noise};")
        else:
            statements.append(f"{name} = {noise};")
        return found[0].replace(initial or "\0", "")

    module = _REGISTER.sub(declaration, _CONTENTS.sub("", module))
    lines = ["integer noise_seed, noise_at;", "initial begin", f"noise_seed = {seed};", *statements]
    return module + "".join(f"  {line}\n" for line in [*lines, "end"])
