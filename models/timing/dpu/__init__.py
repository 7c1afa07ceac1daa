"""Formulas for the time of DPUs."""
