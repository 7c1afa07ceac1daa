"""Ways of moving rows. All train to the same bits; they differ in what the devices wait for."""

from nearmem.host_driver.embedding.frugal.policies.base import Policy
from nearmem.host_driver.embedding.frugal.policies.flushing import (
    Fifo,
    Frugal,
    Prefetch,
    WriteThrough,
)
from nearmem.host_driver.embedding.frugal.policies.host_table import FlushPolicy
from nearmem.host_driver.embedding.frugal.policies.owner_pooling import (
    PooledBounce,
    PooledPeerToPeer,
)
from nearmem.host_driver.embedding.frugal.policies.sharded import Bounce, PeerToPeer
from nearmem.host_driver.embedding.frugal.queue import NEVER

POLICIES: dict[str, type[Policy]] = {
    policy.name: policy
    for policy in (
        Bounce,
        PeerToPeer,
        PooledBounce,
        PooledPeerToPeer,
        WriteThrough,
        Fifo,
        Frugal,
        Prefetch,
    )
}

__all__ = ["NEVER", "POLICIES", "FlushPolicy", "Policy"]
