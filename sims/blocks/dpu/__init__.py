"""Simulated DPUs."""
