"""The linear kernel without RTL: values from NumPy, and time from fitted formulas."""
