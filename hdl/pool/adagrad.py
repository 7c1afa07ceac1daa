"""Row-wise AdaGrad: from a row's summed gradient to its new state and its step size."""

from typing import NamedTuple

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from nearmem.hdl.lib.fifo import Fifo
from nearmem.hdl.lib.pipeline import View, delay_line, named, staged
from nearmem.hdl.lib.streams import Channel, Port, fires
from nearmem.hdl.pool.interface import MAX_DIM
from nearmem.hdl.pool.magnitudes import (
    MAGNITUDE,
    MAGNITUDE_BITS,
    Divider,
    SquareRoot,
    add_aligned,
    align,
    from_integer,
    stage,
)
from nearmem.hdl.pool.multiply_add import INFINITY, NEW_NAN, ONE
from nearmem.hdl.pool.sram import PairQueue
from nearmem.hdl.pool.streams import Action, Shapes, Target, offer

GROUP_COLUMNS = 64  # their squares are added pairwise
_EPSILON = 0x322B_CC77  # 1e-8
_ROWS = 16  # that may wait for the first division; fewer fit in the stages behind it
STATE = Channel(value=MAGNITUDE_BITS, spoilt=1)


def late_step_signature(shapes: Shapes) -> wiring.Signature:
    """A step that changes a row, or carries its state. `sums` is due a cycle after the rest."""
    return wiring.Signature(
        {
            "valid": Out(1),
            "values": Out(shapes.data_bits),
            "sums": Out(shapes.data_bits),
            "factor": Out(32),
            "action": Out(Action),
            "target": Out(Target),
        }
    )


class _Sums(NamedTuple):
    """One level of the tree of adders."""

    valid: Value
    values: list[View]
    last: Value
    """These are the last of their row."""


class SumOfSquares(wiring.Component):
    """Adds up each row's `squares`, which may come at one beat a cycle and are never refused.

    A tree adds the lanes, more adders pair up the beats of a group of 64 columns, and the last
    adds the groups in turn. So the order of additions is the same for any number of lanes.
    """

    header: Port
    squares: Port
    totals: Port

    def __init__(self, shapes: Shapes) -> None:
        self._shapes = shapes
        squares = Channel(data=shapes.data_bits)
        super().__init__(
            {"header": In(shapes.header), "squares": In(squares), "totals": Out(MAGNITUDE)}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        sums = self._add_lanes(m)
        for level in range((GROUP_COLUMNS // self._shapes.lanes).bit_length() - 1):
            sums = _add_beats(m, f"beats{level}", sums)
        # Adagrad admits MAX_DIM columns at a time, in at most _ROWS + 1 rows not yet divided. Each
        # may end with a short group, but this queue waits only when three of them have left it.
        depth = MAX_DIM // GROUP_COLUMNS
        m.submodules.groups = groups = Fifo(Channel(value=MAGNITUDE_BITS, last=1), depth)
        offer(m, groups.i, sums.valid, value=sums.values[0], last=sums.last)
        self._add_groups(m, groups.o)
        return m

    def _add_lanes(self, m: Module) -> _Sums:
        shapes, squares = self._shapes, self.squares
        beat = Signal(range(shapes.sums))
        is_last = named(m, "is_last", beat + 1 == shapes.steps(self.header))
        values = []
        with m.If(squares.valid):
            m.d.sync += beat.eq(Mux(is_last, 0, beat + 1))
            # The padding is left out. It is not zero if a weight is infinite.
            for lane in range(shapes.lanes):
                is_value = Cat(Const(lane, range(shapes.lanes)), beat) < self.header.dim
                square = squares.data.word_select(lane, 32)[:MAGNITUDE_BITS]
                values.append(staged(m, f"square{lane}", Mux(is_value, square, 0)))
            last = staged(m, "last", is_last)
        sums = _Sums(_delayed(m, "has_squares", squares.valid), values, last)
        while len(sums.values) > 1:
            sums = _add_neighbours(m, f"lanes{len(sums.values)}", sums)
        return sums

    def _add_groups(self, m: Module, groups: Port) -> None:
        """The running sum stays in the adder's last stage until the next group arrives."""
        running = Signal(MAGNITUDE_BITS)
        is_first = Signal(init=1)
        operands = Channel().create(path=("group",))
        with stage(m, "group_aligned", operands) as aligned:
            terms = align(m, "group", running, groups.value)
            m.d.sync += is_first.eq(groups.last)
        with stage(m, "group_added", aligned) as added:
            total, is_last = add_aligned(m, "group", terms), staged(m, "is_total", is_first)
        offer(m, operands, groups.valid & (is_first | added.valid & ~is_last))
        offer(m, self.totals, added.valid & is_last, value=total)
        m.d.comb += [
            running.eq(Mux(is_first, 0, total)),
            groups.ready.eq(fires(operands)),
            added.ready.eq(Mux(is_last, self.totals.ready, fires(operands))),
        ]


def _delayed(m: Module, name: str, valid: Value) -> Value:
    register = Signal(name=name)
    m.d.sync += register.eq(valid)
    return register


def _add_neighbours(m: Module, name: str, sums: _Sums) -> _Sums:
    """Two stages, which never stall, and which halve the number of values."""
    pairs = zip(sums.values[::2], sums.values[1::2], strict=True)
    with m.If(sums.valid):
        terms = [align(m, f"{name}_{place}", *pair) for place, pair in enumerate(pairs)]
    has_terms = _delayed(m, f"{name}_has_terms", sums.valid)
    with m.If(has_terms):
        values = [add_aligned(m, f"{name}_{place}", each) for place, each in enumerate(terms)]
    last = delay_line(m, f"{name}_last", sums.last, 2, Cat(sums.valid, has_terms))[-1]
    return _Sums(_delayed(m, f"{name}_has_sums", has_terms), values, last)


def _add_beats(m: Module, name: str, sums: _Sums) -> _Sums:
    """Adds each second value to the one before it. A row's last value may have no partner."""
    first = Signal(MAGNITUDE_BITS, name=f"{name}_first")
    has_first = Signal(name=f"{name}_has_first")
    completes = named(m, f"{name}_completes", has_first | sums.last)
    with m.If(sums.valid):
        m.d.sync += [first.eq(Mux(completes, 0, sums.values[0])), has_first.eq(~completes)]
    return _add_neighbours(m, name, _Sums(sums.valid & completes, [first, *sums.values], sums.last))


class StepSize(wiring.Component):
    """For each row, in about 55 cycles, and one row every 13:

    state = state + total / dim
    size = |rate| / (sqrt(state) + epsilon)
    """

    header: Port
    start: Signal
    totals: Port
    states: Port
    new_states: Port
    sizes: Port

    def __init__(self, shapes: Shapes) -> None:
        super().__init__(
            {
                "header": In(shapes.header),
                "start": In(1),
                "totals": In(MAGNITUDE),
                "states": In(STATE),
                "new_states": Out(STATE),
                "sizes": Out(MAGNITUDE),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.mean = mean = Divider()
        m.submodules.root = root = SquareRoot()
        m.submodules.size = size = Divider()
        m.submodules.old_queue = old_queue = Fifo(STATE, _ROWS)
        m.submodules.new_queue = new_queue = Fifo(STATE, _ROWS)
        connect(m, flipped(self.states), old_queue.i)
        connect(m, new_queue.o, flipped(self.new_states))
        connect(m, size.o, flipped(self.sizes))

        with m.If(self.start):
            dim = from_integer(m, "dim", self.header.dim)
        offer(m, mean.i, self.totals.valid, dividend=self.totals.value, divisor=dim)
        both, old = Channel().create(path=("mean_and_state",)), old_queue.o
        offer(m, both, mean.o.valid & old.valid)
        with stage(m, "state_aligned", both) as aligned:
            terms, spoilt = (
                align(m, "state", mean.o.value, old.value),
                staged(m, "spoilt", old.spoilt),
            )
        with stage(m, "state", aligned) as summed:
            state, spoilt = add_aligned(m, "state", terms), staged(m, "state_spoilt", spoilt)
        offer(m, root.i, summed.valid, value=state)
        offer(m, new_queue.i, fires(summed), value=state, spoilt=spoilt)
        with stage(m, "divisor_aligned", root.o) as aligned:
            terms = align(m, "divisor", root.o.value, Const(_EPSILON, MAGNITUDE_BITS))
        with stage(m, "divisor", aligned) as padded:
            divisor = add_aligned(m, "divisor", terms)
        offer(m, size.i, padded.valid, dividend=self.header.step[:-1], divisor=divisor)
        m.d.comb += [
            self.totals.ready.eq(mean.i.ready),
            mean.o.ready.eq(fires(both)),
            old.ready.eq(fires(both)),
            summed.ready.eq(root.i.ready),
            padded.ready.eq(size.i.ready),
        ]
        return m


class Adagrad(wiring.Component):
    """Holds each row and its summed gradient until its step size is known, and then applies it.

        squares -> SumOfSquares -> StepSize -> step, through the lanes to memory
        states --------------------'           |
        values, sums -> queue -----------------'

    Each step that squares a gradient offers the row's `values`, and a cycle later the gradient is
    on `sums`. The row's state follows its last such step. The queue holds `MAX_DIM` columns, as
    the widest row needs, so later rows go on meanwhile. A step either fills it or empties it, and
    so it needs only one port. A late step is issued only while the writer has `room`.
    """

    header: Port
    start: Signal
    values: Port
    sums: Signal
    squares: Port
    states: Port
    step: Port
    room: Signal
    write_failed: Signal
    idle: Signal

    def __init__(self, shapes: Shapes) -> None:
        self._shapes = shapes
        self._beat = Channel(data=shapes.data_bits)
        super().__init__(
            {
                "header": In(shapes.header),
                "start": In(1),
                "values": In(self._beat),
                "sums": In(shapes.data_bits),
                "squares": In(self._beat),
                "states": In(STATE),
                "step": Out(late_step_signature(shapes)),
                "room": In(1),
                "write_failed": In(1),
                "idle": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        shapes = self._shapes
        m.submodules.sum_of_squares = sum_of_squares = SumOfSquares(shapes)
        m.submodules.step_size = step_size = StepSize(shapes)
        m.submodules.held = held = PairQueue(shapes.data_bits, shapes.sums)
        connect(m, flipped(self.header), sum_of_squares.header, step_size.header)
        connect(m, flipped(self.squares), sum_of_squares.squares)
        connect(m, sum_of_squares.totals, step_size.totals)
        connect(m, flipped(self.states), step_size.states)
        connect(m, flipped(self.values), held.i)
        m.d.comb += [held.i_second.eq(self.sums), self.step.sums.eq(held.o_second)]
        m.d.comb += step_size.start.eq(self.start)
        self._apply(m, held.o, step_size.sizes, step_size.new_states)
        m.d.comb += self.idle.eq(held.idle & ~step_size.sizes.valid)
        return m

    def _apply(self, m: Module, values: Port, sizes: Port, states: Port) -> None:
        """The steps of one row: its values, and then a burst that holds its state and zeros."""
        shapes, step = self._shapes, self.step
        count = Signal(range(shapes.sums))
        in_state = Signal()
        has_failed = Signal()
        final_step = staged(m, "final_step", shapes.final_step(self.header), self.start)
        ends_part = named(
            m, "ends_part", count == Mux(in_state, shapes.burst_beats - 1, final_step)
        )
        state = Mux(count == 0, _with_sign(states.value, 0), 0)
        m.d.comb += [
            step.valid.eq(sizes.valid & self.room),
            step.values.eq(Mux(in_state, state, values.data)),
            step.factor.eq(Mux(in_state, ONE, _with_sign(sizes.value, self.header.step[-1]))),
            step.action.eq(Mux(in_state, Action.SCALE, Action.APPLY)),
            step.target.eq(Mux(states.spoilt | has_failed, Target.OUTPUT_SPOILT, Target.OUTPUT)),
            values.ready.eq(step.valid & ~in_state),
            sizes.ready.eq(step.valid & in_state & ends_part),
            states.ready.eq(sizes.ready),
        ]
        with m.If(step.valid):
            m.d.sync += [count.eq(Mux(ends_part, 0, count + 1)), in_state.eq(in_state ^ ends_part)]
        m.d.sync += has_failed.eq((has_failed | self.write_failed) & ~self.start)


def _with_sign(magnitude: Value, sign: View) -> View:
    return Mux(magnitude > INFINITY, NEW_NAN, Cat(magnitude, sign))
