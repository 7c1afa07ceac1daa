"""Tables that are pooled in the host's memory, by the pooling units or by the host's CPU.

`store.py` serves devices across PCIe, and `local.py` a model that runs on the host itself.
"""
