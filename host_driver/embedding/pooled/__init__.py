"""Tables that the pooling units or the host's CPU pool, for devices across PCIe."""
