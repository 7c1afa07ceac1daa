"""`nearmem embed`: training embeddings over PCIe."""
