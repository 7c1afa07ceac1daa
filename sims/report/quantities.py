"""Numbers and keys in words for a person. A key's ending names its unit."""

import re
from typing import Any

from nearmem.models.text import printable

_PREFIXES = {-4: "p", -3: "n", -2: "µ", -1: "m", 0: "", 1: "k", 2: "M", 3: "G", 4: "T", 5: "P"}
# Longest endings first. An empty unit leaves the ending in the label.
_UNITS = {
    "_per_dollar": "",
    "_per_s": "",
    "_bytes": "B",
    "_s": "s",
    "_j": "J",
}
_LABELS = {
    "time_s": "simulated time",
    "link_bytes": "bytes on the link",
    "price_usd": "price",
    "sample_j": "energy/sample",
    "wall_s": "wall time",
    "rtl_cycles": "RTL cycles",
    "auc": "AUC",
    "mrr": "MRR",
    "rmse": "RMSE",
    "hits_at_10": "Hits@10",
    "gbps": "Gb/s",
    "p50_s": "p50 latency",
    "p99_s": "p99 latency",
    "bound_s": "lower bound on the time",
    "step_s": "one step",
    "exposed_link_s": "exposed by links",
    "exposed_host_s": "exposed by the host",
    "max_qps": "most requests/s",
    "qps": "requests/s",
    "break_even_bag": "break-even bag",
    "row_share": "share of the rows read",
    "launch_s": "time since the launch",
    "mean_tasklets": "tasklets, mean of the DPUs",
    "dpus": "DPUs",
    "to_dpu": "to DPUs",
    "from_dpu": "from DPUs",
}
_ACRONYMS = {name.lower(): name for name in ("CPU", "CXL", "DMA", "DPU", "DRAM", "GPU", "PCIe")}
MISSING = "–"


def unit_of(key: str) -> str:
    if key.startswith("bytes_") and "_per_" not in key:
        return "B"
    return next((unit for ending, unit in _UNITS.items() if key.endswith(ending)), "")


def label(key: str) -> str:
    if key in _LABELS:
        return _LABELS[key]
    if unit_of(key) in ("s", "J"):
        key = key[:-2]
    key = key.replace("_percent", "_%")
    words = re.sub(r"_per_s(?=_|$)", "/s", key).replace("_per_dollar", "/$").split("_")
    return " ".join(_ACRONYMS.get(word, word) for word in words)


def scaled(value: float, unit: str = "") -> str:
    """Three digits and an SI prefix: 1.23 ms. Seconds stop at no prefix."""
    rounded = f"{value:.2e}"
    power = max(-4, min(int(rounded.partition("e")[2]) // 3, 0 if unit == "s" else 5))
    mantissa = float(rounded) / 1000.0**power
    digits = f"{mantissa:,.0f}" if abs(mantissa) >= 1000 else f"{mantissa:.3g}"
    return f"{digits} {_PREFIXES[power]}{unit}".rstrip()


def quantity(key: str, value: Any) -> str:
    """`value`, which a result holds under `key`."""
    if value is None:
        return MISSING
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, int | float):
        return printable(str(value))
    if unit := unit_of(key):
        return scaled(value, unit)
    if key == "price_usd":
        return f"${value:,.0f}"
    if key.endswith(("_share", "_hit_rate")):
        return f"{value:.1%}"
    if isinstance(value, int):
        return f"{value:,}"
    return scaled(value) if abs(value) >= 10_000 else f"{value:.4g}"
