"""Moves bytes from the lanes in which they come to the lanes in which they must leave."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from nearmem.hdl.dma.channels import LENGTH
from nearmem.hdl.dma.interface import PAGE_BYTES
from nearmem.hdl.lib.fifo import Fifo
from nearmem.hdl.lib.streams import Channel, Port, fires

_OUTPUT_BEATS = 2


def last_beat(first_lane: Value, length: Value) -> Value:
    """The number, from 0, of the beat that holds the last of `length` bytes."""
    beat: Value = (first_lane + length - 1)[len(first_lane) : PAGE_BYTES.bit_length()]
    return beat


class Aligner(wiring.Component):
    """Takes one packet from `i` and gives one to `o` for each job, at a beat a cycle.

    The job's `size` bytes start at `in_lane` of the first beat in, and at `out_lane` of the
    first beat out. In each beat out they lie from `first_lane` to `last_lane`. With `discard`,
    one beat that stands for no bytes comes out; without `has_input`, no packet is taken.
    The job's `context` fields come out with every beat, and `error` with the last if any beat
    in had it. Up to `jobs` jobs may wait for their packets.
    """

    job: Port
    i: Port
    o: Port
    idle: Signal

    def __init__(self, *, data_bits: int, jobs: int, **context: Any) -> None:
        self._data_bits, self._jobs, self._context = data_bits, jobs, Channel(**context)
        lane = range(data_bits // 8)
        beat = range(PAGE_BYTES * 8 // data_bits + 1)
        common = {"discard": 1, **context}
        self._input = Channel(data=data_bits, last=1, error=1)
        self._output = Channel(
            **self._input.fields, number=beat, first_lane=lane, last_lane=lane, **common
        )
        common["has_input"] = 1
        self._plan = Channel(
            shift=range(data_bits // 8 + 1),
            primes=1,
            last_beat=beat,
            first_lane=lane,
            last_lane=lane,
            **common,
        )
        job = Channel(in_lane=lane, out_lane=lane, size=LENGTH, **common)
        super().__init__(
            {"job": In(job), "i": In(self._input), "o": Out(self._output), "idle": Out(1)}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.plans = plans = Fifo(self._plan, self._jobs)
        m.submodules.outputs = outputs = Fifo(self._output, _OUTPUT_BEATS)
        wiring.connect(m, outputs.o, wiring.flipped(self.o))
        m.d.comb += self.idle.eq(plans.idle & outputs.idle)
        self._make_plan(m, plans.i)
        self._follow_plan(m, plans.o, self.i, outputs.i)
        return m

    def _make_plan(self, m: Module, plan: Port) -> None:
        job = self.job
        distance = (job.in_lane - job.out_lane)[: len(job.in_lane)]
        m.d.comb += [
            plan.valid.eq(job.valid),
            job.ready.eq(plan.ready),
            plan.shift.eq(Cat(distance, distance == 0)),
            # The first beat out then needs bytes of the second beat in.
            plan.primes.eq((job.in_lane > job.out_lane) & ~job.discard),
            plan.last_beat.eq(Mux(job.discard, 0, last_beat(job.out_lane, job.size))),
            plan.first_lane.eq(job.out_lane),
            plan.last_lane.eq(job.out_lane + job.size - 1),
            plan.discard.eq(job.discard),
            plan.has_input.eq(job.has_input),
            self._context.copy(plan, job),
        ]

    def _follow_plan(self, m: Module, plan: Port, beat: Port, out: Port) -> None:
        primed, input_done, output_done, error = Signal(), Signal(), Signal(), Signal()
        number = Signal.like(out.number)
        previous = Signal(self._data_bits, reset_less=True)

        takes = plan.has_input & ~input_done
        gives = (primed | ~plan.primes) & ~output_done
        steps = plan.valid & (beat.valid | ~takes) & out.ready
        input_ends, output_ends = ~takes | beat.last, output_done | gives & out.last
        window = Cat(previous, beat.data)
        m.d.comb += [
            beat.ready.eq(plan.valid & takes & out.ready),
            plan.ready.eq(steps & input_ends & output_ends),
            out.valid.eq(steps & gives),
            out.data.eq(window >> Cat(Const(0, 3), plan.shift)),
            out.number.eq(number),
            out.last.eq(number == plan.last_beat),
            out.error.eq(error | takes & beat.error),
            out.first_lane.eq(Mux(number == 0, plan.first_lane, 0)),
            out.last_lane.eq(Mux(out.last, plan.last_lane, -1)),
            out.discard.eq(plan.discard),
            self._context.copy(out, plan),
        ]
        with m.If(fires(beat)):
            m.d.sync += previous.eq(beat.data)
        with m.If(plan.ready):
            m.d.sync += [flag.eq(0) for flag in (primed, input_done, output_done, error, number)]
        with m.Elif(steps):
            m.d.sync += [
                primed.eq(1),
                input_done.eq(input_ends),
                output_done.eq(output_ends),
                error.eq(out.error),
                number.eq(number + gives),
            ]
