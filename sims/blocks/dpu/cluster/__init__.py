"""DPUs in RTL, spread over the workers of a Dask cluster."""
