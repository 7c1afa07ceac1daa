"""The DMA engines as the host sees them: the block API and its register-level driver."""
