import nearmem

machine = nearmem.load_machine("ddr4-3200", {"dram.channels": 2})
print(machine.pool.clock_mhz)
