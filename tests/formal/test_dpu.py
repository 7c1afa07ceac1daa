"""The DPU: the 11-cycle rule, and the AXI4 port to its bank."""

import pytest
from amaranth.hdl import Cat, Signal

from nearmem.hdl.dpu.dma import DmaMover
from nearmem.hdl.dpu.scheduler import FIRST_SLOT, LAST_SLOT, Scheduler
from tests.formal.proof import Proof


@pytest.mark.full
def test_no_tasklet_issues_twice_within_11_cycles(tasklets=24):
    proof = Proof(scheduler := Scheduler(tasklets))
    slots = [scheduler.slot(stage) for stage in range(FIRST_SLOT, LAST_SLOT + 1)]
    outcome, ready, issued = scheduler.outcome, scheduler.ready, scheduler.issued
    # What the pipeline promises: it starts only at rest, and an instruction ends in one way.
    proof.assume(~Cat(ready, issued, *(slot.valid for slot in slots)).any(), given=scheduler.start)
    proof.assume(sum(outcome.as_value()) <= 1)

    watched = proof.any_constant(range(tasklets))
    proof.assume(watched < tasklets)
    issues, history = issued.bit_select(watched, 1), Signal(11)
    proof.m.d.sync += history.eq(Cat(issues, history))
    proof.holds(history[:10] == 0, given=issues)
    proof.can_happen(issues & history[10])

    # For the induction: the tasklet is in one place at most.
    sets = (
        ready,
        issued,
        scheduler.at_dma,
        scheduler.at_barrier,
        scheduler.at_lock,
        scheduler.asleep,
    )
    places = Cat(*(each.bit_select(watched, 1) for each in sets), history[: len(slots)])
    proof.holds(places & places - 1 == 0)
    for slot, is_there in zip(slots, history, strict=False):
        proof.holds((slot.valid & (slot.tasklet == watched)) == is_there)
    proof.by_induction(depth=3, cover_depth=15)


@pytest.mark.full
def test_bursts_keep_their_handshakes_their_length_and_their_page():
    proof = Proof(mover := DmaMover())
    m, bus, ((_, inner),) = proof.m, mover.m_axi, proof.parts(DmaMover)
    state, to_mram, claimed = inner["fsm_state"], inner["to_mram"], inner["claimed"]
    is_idle, is_measuring, is_splitting, is_moving = (state == number for number in range(4))
    proof.assume(mover.requests.words != 0, given=mover.requests.valid)
    # The bank answers only a request that it has taken, and a write only after its last beat.
    for request, response, ends in (bus.ar, bus.r, bus.r.last), (bus.aw, bus.b, 1):
        owed = Signal()
        answered = response.valid & response.ready & ends
        m.d.sync += owed.eq(owed & ~answered | request.valid & request.ready)
        proof.assume(owed, given=response.valid)
        proof.keeps_handshake(request)
        proof.stays_in_page(request)
        proof.holds(request.valid + owed == (is_moving & (to_mram == (request is bus.aw))))
    is_written, beats = Signal(), Signal.like(bus.aw.len)
    with m.If(bus.w.valid & bus.w.ready):
        m.d.sync += [is_written.eq(bus.w.last), beats.eq(beats + 1)]
    with m.If(bus.b.valid):
        m.d.sync += [is_written.eq(0), beats.eq(0)]
    proof.assume(is_written, given=bus.b.valid)
    proof.keeps_handshake(bus.w)
    proof.holds(~is_written & (bus.w.last == (beats == bus.aw.len)), given=bus.w.valid)

    # For the induction: a burst fits its room, and each of its words is in exactly one place.
    is_writing = is_moving & to_mram
    is_sending = is_writing & ~is_written
    proof.holds(state <= 4)
    proof.holds(inner["words_left"] != 0, given=is_measuring | is_splitting)
    proof.holds(inner["room"] + inner["mram_word"][:8] == 256, given=~is_idle & ~is_measuring)
    proof.holds(bus.aw.len < inner["room"], given=is_moving)
    buffered = (inner["landed"] - inner["sent"])[: len(inner["landed"])]
    proof.holds((claimed == sum(inner["arriving"]) + buffered) & (claimed <= 8))
    proof.holds(inner["to_fetch"] + claimed + beats == bus.aw.len + 1, given=is_sending)
    proof.holds(inner["sent"] == beats, given=is_sending)
    proof.holds(claimed == 0, given=~is_sending)
    proof.holds(inner["to_fetch"] == 0, given=is_moving & ~is_sending)
    proof.holds(~is_written & (beats == 0), given=~is_writing)
    proof.by_induction()
