"""A command that builds or runs programs for UPMEM's SDK."""
