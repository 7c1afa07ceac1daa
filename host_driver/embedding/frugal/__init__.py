"""Rows that live with their owners or in a host table (Xie et al., ASPLOS 2025).

`store.py` serves the trainer, and `policies/` has the ways of moving rows that it compares.
"""
