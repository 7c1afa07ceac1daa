"""The lanes, and the sums of the open bags."""

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out

from nearmem.hdl.lib.fifo import Ram
from nearmem.hdl.lib.pipeline import View, delay_line, named, staged
from nearmem.hdl.lib.streams import Channel, Port
from nearmem.hdl.pool.adagrad import late_step_signature
from nearmem.hdl.pool.lane import INT8_BOOST, LATENCY_CYCLES, Lane
from nearmem.hdl.pool.streams import Action, Shapes, Source, Target, reads_sums

_SECOND_PASSES = 1 << (LATENCY_CYCLES - 1).bit_length()  # a step waits for its first pass


def step_signature(shapes: Shapes) -> wiring.Signature:
    """One operation on all lanes. `values` holds a value of `source` for each, from bit 0 up."""
    return wiring.Signature(
        {
            "valid": Out(1),
            "values": Out(shapes.data_bits),
            "source": Out(Source),
            "factor": Out(32),
            "boost": Out(8),
            "scale": Out(32),
            "action": Out(Action),
            "address": Out(range(shapes.sums)),
            "target": Out(Target),
            "pending": In(1),
            "taken": In(1),
        }
    )


class Accumulator(wiring.Component):
    """Carries out one step a cycle, and never stalls. A result is out `LATENCY_CYCLES` later.

    A step on INT8 goes through the lanes twice: first with ones for its values, which adds its
    `factor` as a bias, and as soon as those sums are stored, with its values and its `scale`.
    AdaGrad's `late` steps bring their own sums, which it took earlier from `read_sums`.

    No step may come while `step.taken` says that one of these has the lanes. None may read the
    sums at `step.address` while `step.pending` says that they are still in the pipeline.

    A stage's registers are enabled only for a step, and the sums are read only if it needs them.
    """

    step: Port
    late: Port
    read_sums: Signal
    result: Signal
    result_valid: Signal
    result_target: View
    busy: Signal
    idle: Signal

    def __init__(self, shapes: Shapes) -> None:
        self._shapes = shapes
        super().__init__(
            {
                "step": In(step_signature(shapes)),
                "late": In(late_step_signature(shapes)),
                "read_sums": Out(shapes.data_bits),
                "result": Out(shapes.data_bits),
                "result_valid": Out(1),
                "result_target": Out(Target),
                "busy": Out(1),
                "idle": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        shapes, step, late = self._shapes, self.step, self.late
        second = self._keep_for_second_pass(m)
        address = named(m, "address", Mux(second.ready, second.address, step.address))
        target = Mux(step.source == Source.INT8, Target.SUMS, step.target)
        target = Mux(second.ready, second.target, Mux(late.valid, late.target, target))
        uses_sums = named(m, "uses_sums", step.valid | second.ready)
        m.d.comb += [step.taken.eq(second.ready | late.valid), self.busy.eq(uses_sums | late.valid)]

        m.submodules.sums = sums = memory.Memory(shape=shapes.data_bits, depth=shapes.sums, init=[])
        read = sums.read_port()
        write = sums.write_port()
        m.d.comb += [
            read.addr.eq(address),
            read.en.eq(step.valid & reads_sums(step.action) | second.ready),
            self.read_sums.eq(read.data),
        ]

        valid = Signal(LATENCY_CYCLES)
        has_address = Signal(LATENCY_CYCLES)
        enables = named(m, "enables", Cat(self.busy, valid[:-1]))
        m.d.sync += [valid.eq(enables), has_address.eq(Cat(uses_sums, has_address))]
        addresses = delay_line(m, "address", address, LATENCY_CYCLES, enables)
        targets = delay_line(m, "target", Value.cast(target), LATENCY_CYCLES, enables)
        m.d.comb += [
            self.result.eq(self._lanes(m, second, enables)),
            step.pending.eq((Cat(each == step.address for each in addresses) & has_address).any()),
            self.result_valid.eq(valid[-1]),
            self.result_target.eq(targets[-1]),
            write.data.eq(self.result),
            write.addr.eq(addresses[-1]),
            write.en.eq(valid[-1] & (self.result_target == Target.SUMS)),
            self.idle.eq((valid == 0) & ~step.taken),
        ]
        return m

    def _keep_for_second_pass(self, m: Module) -> Port:
        """What is left to do of an INT8 step. Its `ready` is high when its turn has come."""
        step, lanes = self.step, self._shapes.lanes
        rest = Channel(values=8 * lanes, scale=32, address=len(step.address), target=Target)
        first, second = rest.create(path=("first",)), rest.create(path=("second",))
        written = Signal(range(_SECOND_PASSES))
        taken = Signal(range(_SECOND_PASSES))
        waiting = Signal(LATENCY_CYCLES + 1)
        m.d.sync += [
            waiting.eq(Cat(first.valid, waiting)),
            written.eq(written + first.valid),
            taken.eq(taken + waiting[-2]),
        ]
        m.d.comb += [
            first.valid.eq(step.valid & (step.source == Source.INT8)),
            *rest.copy(first, step),
            second.ready.eq(waiting[-1]),
        ]
        # A word is read in the cycle before its turn, and a later step may overwrite it just then.
        ram = Ram(m, rest, _SECOND_PASSES, "sync")
        ram.write(written, first, first.valid)
        ram.read(taken, second, waiting[-2])
        return second

    def _lanes(self, m: Module, second: Port, enables: Value) -> Value:
        step, late, results = self.step, self.late, []
        is_second, was_late = second.ready, staged(m, "was_late", late.valid, enables[0])
        source = Mux(step.source == Source.INT8, Source.ONES, step.source)
        source = named(m, "source", Value.cast(Mux(is_second, Source.INT8, source)))
        action = Mux(is_second, Action.ADD, Mux(late.valid, late.action, step.action))
        factor = Mux(is_second, second.scale, Mux(late.valid, late.factor, step.factor))
        action = staged(m, "action", Value.cast(action), enables[0])
        factor = delay_line(m, "factor", factor, 2, enables)[-1]
        boost = delay_line(m, "boost", Mux(is_second, INT8_BOOST, step.boost), 2, enables)[-1]
        for place in range(self._shapes.lanes):
            m.submodules[f"lane{place}"] = lane = Lane(squares=self._shapes.config.rowwise_adagrad)
            half, word = (step.values.word_select(place, bits) for bits in (16, 32))
            word = Mux(late.valid, late.values.word_select(place, 32), word)
            value = Mux(step.source == Source.FP16, half, word)
            sums = (each.word_select(place, 32) for each in (late.sums, self.read_sums))
            m.d.comb += [
                lane.value.eq(Mux(is_second, second.values.word_select(place, 8), value)),
                lane.source.eq(source),
                lane.action.eq(action),
                lane.sum.eq(Mux(was_late & self._shapes.config.rowwise_adagrad, *sums)),
                lane.factor.eq(factor),
                lane.boost.eq(boost),
                lane.enables.eq(enables),
            ]
            results.append(lane.result)
        beat: Value = Cat(results)
        return beat
