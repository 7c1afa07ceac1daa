"""Simulated pooling units."""
