"""Simulated DMA engines."""
