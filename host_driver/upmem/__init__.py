"""Runs programs for UPMEM's SDK: their headers, their host library, and their compiler's name."""
