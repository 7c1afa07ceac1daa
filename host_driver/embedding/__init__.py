"""Synchronous training of embedding tables. Start with `trainer.py`."""
