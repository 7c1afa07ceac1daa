"""A block's memories and datapath registers, for tests in Amaranth's own simulator."""

from amaranth.lib.memory import Memory


class Parts:
    """Each is found under its dotted path. The datapath's registers are those without a reset."""

    def __init__(self, fragment):
        self.fragment, self.memories, self.registers = fragment, {}, {}
        self._visit(fragment, "")

    def _visit(self, part, path):
        for origin in part.origins or ():
            if isinstance(origin, Memory):
                self.memories[path] = origin
        assigned = part.statements["sync"]._lhs_signals() if "sync" in part.statements else ()
        self.registers |= {
            f"{path}.{each.name}": each for each in assigned if each.reset_less and len(each) > 1
        }
        for inner, name, _ in part.subfragments:
            self._visit(inner, f"{path}.{name}".lstrip("."))
