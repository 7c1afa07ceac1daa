"""Formulas for the time of PCIe links and of the devices behind them."""
