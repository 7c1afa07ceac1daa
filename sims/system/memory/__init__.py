"""The DRAM, its channels and the cache of the CPU."""
