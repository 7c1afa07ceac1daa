"""What a machine costs to buy."""

from nearmem.models.machine.description import Machine


def host_usd(machine: Machine, added_gib: float = 0) -> float:
    """The box with its memory. A price that the user has given lacks the `added_gib` of that."""
    host, gib_usd = machine.host, machine.dram.gib_price_usd
    if host.price_usd:
        return max(host.price_usd + added_gib * gib_usd, host.price_usd / 2)
    return host.threads * host.thread_price_usd + machine.host_gib * gib_usd


def added_usd(machine: Machine, devices: int, *, has_units: bool) -> float:
    """The devices, and the pooling units with the card or the expander that they are in."""
    total_usd = devices * machine.device.price_usd
    if has_units and machine.card.enabled:
        return total_usd + machine.card.price_usd
    if has_units and machine.cxl.enabled:
        size_gib = machine.ranks * machine.dram.rank_gib * machine.has_two_drams
        total_usd += machine.cxl.price_usd + size_gib * machine.dram.gib_price_usd
    return total_usd + has_units * machine.units * machine.pool.price_usd
