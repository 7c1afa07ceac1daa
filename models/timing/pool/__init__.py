"""Formulas for the time of pooling units."""
