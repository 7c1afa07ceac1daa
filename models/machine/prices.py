"""What a machine costs to buy."""

from nearmem.models.machine.description import Machine


def host_usd(machine: Machine, size_gib: float) -> float:
    """The box with so much memory, unless the user has given its price."""
    host = machine.host
    parts_usd = host.threads * host.thread_price_usd + size_gib * machine.dram.gib_price_usd
    return host.price_usd or parts_usd


def added_usd(machine: Machine, devices: int, *, has_units: bool) -> float:
    """The devices, and the pooling units with the card or the expander that they are in."""
    total_usd = devices * machine.device.price_usd
    if has_units and machine.card.enabled:
        return total_usd + machine.card.price_usd
    if has_units and machine.cxl.enabled:
        size_gib = machine.ranks * machine.dram.rank_gib * machine.has_two_drams
        total_usd += machine.cxl.price_usd + size_gib * machine.dram.gib_price_usd
    return total_usd + has_units * machine.units * machine.pool.price_usd
