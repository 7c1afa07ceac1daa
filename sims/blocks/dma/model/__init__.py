"""The DMA engines without RTL: values from NumPy, and time from fitted formulas."""
