"""The pooling units without RTL: values from NumPy, and time from formulas."""
