import pytest

from nearmem import InputError
from nearmem.host_driver.data import read_trace
from nearmem.host_driver.pooling.demand import Demand
from nearmem.host_driver.pooling.layout import Layout, Shape
from nearmem.host_driver.pooling.placement import capacity_bytes, fullest_bytes, place
from tests import recnmp


def placed(trace, placement="auto", *, dim=16, units=8, training=False, machine=None):
    tables = read_trace(trace).tables
    demands = [Demand(Shape(bags.rows, dim), bags, 256, training) for bags in tables]
    return place(demands, machine or recnmp(), units, placement)


def test_equal_tables_get_a_unit_each():
    layouts = placed("zipf:alpha=0,tables=8,bag=20,bags=4096")
    assert sorted(layout.units for layout in layouts) == [(unit,) for unit in range(8)]


def test_whole_tables_are_balanced_by_their_load():
    layouts = placed("mlperf:rows=1e5", "table", units=2)
    assert sum(layout.units == layouts[20].units for layout in layouts) <= 8  # it has 100 of 214


def test_one_busy_table_is_replicated_unless_it_is_trained_or_too_large():
    assert placed("zipf:bag=40")[0].kind == "replica"
    assert placed("zipf:bag=40", training=True)[0].kind == "row"
    assert placed("zipf:bag=40,rows=5e8")[0].kind == "row"


def test_wide_rows_are_split_by_column():
    assert placed("zipf:bag=40", dim=512, training=True)[0].kind == "column"


def test_replicas_stay_within_the_ranks():
    machine = recnmp(None, ["dram.rank_gib=0.1"])
    layouts = placed("zipf:tables=3,bag=40,rows=1e6", machine=machine)
    assert fullest_bytes(layouts) <= capacity_bytes(machine)


def test_columns_are_cut_at_whole_bursts():
    assert Layout(Shape(9, 40), "column", (0, 1)).columns() == [(0, 16), (16, 40)]
    assert placed("zipf", "column", dim=16)[0].units == (0,)


def test_a_table_beyond_a_units_addresses_says_how_many_ranks_would_do():
    with pytest.raises(InputError, match="--ranks 10 --placement row"):
        placed("zipf:rows=1e10", "table")
