"""`nearmem pool`: one trace, pooled on the host and near memory."""
