"""What bytes cost on a PCIe link, after the model of Neugebauer et al. (SIGCOMM 2018)."""

from nearmem.models.errors import InputError
from nearmem.models.machine import Machine
from nearmem.models.machine.pcie import PcieConfig
from nearmem.models.units import PS_PER_NS, PS_PER_US, period_ps

# Framing, sequence number and link CRC take 8 B of each TLP. A request's header takes 16, or 12
# below 4 GiB, and a completion's 12.
REQUEST_OVERHEAD_BYTES = 24
COMPLETION_OVERHEAD_BYTES = 20
BLOCK_BYTES = 64  # a cache line, and the boundary at which a read's answer may be cut

_LINK_PACKET_BYTES = 8  # an acknowledgement, or a credit update
_SKIP_SHARE = 4 / 1538  # ordered sets that make up for clock drift


def link_layer_share(pcie: PcieConfig) -> float:
    """The part of the raw rate that goes to acknowledgements, credit updates and skips.

    One of each is sent in the interval that the PCI Express Base Specification recommends:
    (MPS + 28) × a factor ÷ lanes + an internal delay, in symbol times.
    """
    if pcie.max_payload_bytes <= 256:
        factor = 1.4 if pcie.lanes <= 4 else 2.5 if pcie.lanes <= 8 else 3.0
    else:
        factor = 1.0 if pcie.lanes <= 8 else 2.0
    delay = {1: 19, 2: 70}.get(pcie.generation, 115)
    interval = int((pcie.max_payload_bytes + 28) * factor / pcie.lanes) + delay
    return 2 * _LINK_PACKET_BYTES / interval + _SKIP_SHARE


def ps_per_byte(pcie: PcieConfig) -> float:
    """The time that a byte of a TLP takes on the wire."""
    return 8 * PS_PER_NS / (pcie.raw_gbps * (1 - link_layer_share(pcie)))


def wire_bytes(pcie: PcieConfig, row_bytes: int, is_write: bool) -> tuple[int, int]:
    """What one aligned row puts on the link: towards the host, and towards the device."""
    words_bytes = -(-row_bytes // 4) * 4
    payloads = -(-row_bytes // pcie.max_payload_bytes)
    if is_write:
        return words_bytes + payloads * REQUEST_OVERHEAD_BYTES, 0
    requests = -(-row_bytes // pcie.max_read_bytes)
    answers = max(payloads, requests)
    return requests * REQUEST_OVERHEAD_BYTES, words_bytes + answers * COMPLETION_OVERHEAD_BYTES


def link_gbps(pcie: PcieConfig, row_bytes: int, direction: str) -> float:
    """The most payload that the link can carry in such rows; for `both`, each way."""
    ways = {"write": [True], "read": [False], "both": [True, False]}[direction]
    up, down = zip(*(wire_bytes(pcie, row_bytes, is_write) for is_write in ways), strict=True)
    return 8 * row_bytes * PS_PER_NS / (max(sum(up), sum(down)) * ps_per_byte(pcie))


def require_patience(machine: Machine, devices: int, line_ps: float) -> None:
    """Refuses a completion timeout that a read could miss just by waiting its turn. A cache line
    holds host memory for `line_ps`."""
    pcie = machine.pcie
    queued_bytes = 2 * (pcie.completion_buffer_bytes + pcie.posted_credit_bytes)
    byte_ps = ps_per_byte(pcie) + devices * line_ps / BLOCK_BYTES
    trips_ps = (2 * pcie.latency_ns + pcie.jitter_ns) * PS_PER_NS
    slowest_us = (trips_ps + queued_bytes * byte_ps) / PS_PER_US
    if pcie.completion_timeout_us < slowest_us:
        raise InputError(
            f"pcie.completion_timeout_us = {pcie.completion_timeout_us:g}, but on this machine "
            f"a sound read may take {slowest_us:,.0f} µs; raise it"
        )


def quantum_ps(machine: Machine) -> int:
    """The steps in which simulated engines advance, and at whose ends interrupts are seen."""
    cycle_ps = period_ps(machine.dma.clock_mhz)
    longest_ps = min(machine.pcie.latency_ns / 2, machine.host.reaction_ns) * PS_PER_NS
    return max(int(longest_ps // cycle_ps), 1) * cycle_ps
