"""Each example, at a few points of a small size."""

import csv
import re

import pytest
import tomlkit

from nearmem.cli.sweep import _read_spec
from tests import ROOT

EXAMPLES = ROOT / "examples" / "sweeps"
SMALLER = {
    "per_dpu": 64, "samples": 1024, "features": 64, "rows": 100_000, "bags": 64,
    "epochs": 1, "steps": 6, "devices": 2,
}  # fmt: skip


def smaller(values):
    return values | {name: min(SMALLER[name], values[name]) for name in SMALLER.keys() & values}


def shrink(path):
    spec = tomlkit.parse(path.read_text()).unwrap()
    spec["input"] = re.sub(
        r"(\w+)=([^,{]+)", lambda m: f"{m[1]}={SMALLER.get(m[1], m[2])}", spec["input"]
    )
    spec["options"] = smaller(spec["options"])
    first, *others = spec["grid"]
    spec["grid"][first] = [2, 16] if first == "dpus" else spec["grid"][first][:2]
    kept = 2 if "choose" in spec else 1  # a map needs two axes besides that of the designs
    spec["grid"] |= {name: spec["grid"][name][-kept:] for name in others}
    spec["cases"] = {
        name: {case: smaller(values) for case, values in [*each.items()][:1]}
        for name, each in spec.get("cases", {}).items()
    }
    return spec


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.toml")), ids=lambda path: path.stem)
def test_example(cli, tmp_path, without_dask, example):
    spec = shrink(example)
    (tmp_path / "spec.toml").write_text(tomlkit.dumps(spec))
    outcome = cli("sweep", tmp_path / "spec.toml", "--out", tmp_path, "--workers", 1)
    assert outcome.status == 0, outcome.err
    assert re.search(r"(\d) of \1 points ran", outcome.out) and "Not drawn" not in outcome.out
    with (tmp_path / "sweep.csv").open() as file:
        assert len({row["time_s"] for row in csv.DictReader(file)}) > 1
    assert (tmp_path / "report.html").read_text().count("<img") >= len(spec["plot"])


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("tuning/*")), ids=lambda path: path.stem)
def test_no_setting_is_chosen_on_the_test_data(example):
    """They need a9a and many minutes, so only the manual's full-size test runs them."""
    for point in _read_spec(example).points():
        options = {setting.name for setting in point.settings}
        assert ("test" in options) == (example.stem == "test") != ("validation" in options)
