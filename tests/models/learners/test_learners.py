from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

from nearmem.host_driver import data as readers
from nearmem.host_driver.data.types import Ratings, Triples
from nearmem.models.learners import LEARNERS, Batch, Learner, Options
from nearmem.models.learners.bags import Pooling
from nearmem.models.learners.transe import filtered_ranks
from nearmem.sims.experiments.embed.arrays import quality
from nearmem.sims.own_code import load_class
from tests import ROOT
from tests.host_driver.embedding.scripted import reference_of


def small_learner(name, tmp_path):
    random, names = np.random.default_rng(0), np.array(list("abcdefgh"))
    triples, none = random.integers(8, size=(40, 3)), np.zeros((0, 3), int)
    (tmp_path / "text").write_text("the cat sat on the mat and the dog sat on the cat")
    data = {
        "transe": Triples(triples, none, none, names, names, ""),
        "mf": Ratings(*triples.T[:2], np.float32(triples[:, 2]), names, names, ""),
        "dlrm": readers.parse_generator("zipf:rows=50,tables=3,bag=4"),
        "lookup": readers.parse_generator("zipf:rows=50,tables=2,bag=3"),
        "tables": readers.parse_generator("zipf:rows=50,tables=2,bag=3"),
    }
    options = Options(devices=2, batch=5, dim=6, steps=9)
    if name in LEARNERS:
        return LEARNERS[name](data[name], options)
    return load_class(str(ROOT / name), Learner)(tmp_path / "text", options)


@pytest.mark.parametrize("name", [*LEARNERS, "examples/own_learner.py"])
def test_gradients_match_finite_differences_through_the_bags(name, tmp_path):
    learner, random = small_learner(name, tmp_path), np.random.default_rng(1)
    batch = learner.batches(3)[1]
    batch = replace(batch, weights=np.float32(random.uniform(0.5, 1.5, len(batch.keys))))
    keys, places = np.unique(batch.keys, return_inverse=True)
    pooling = Pooling(batch, places, len(keys))
    rows = random.normal(0, 0.5, (len(keys), learner.dim))
    dense = learner.initial_dense + random.normal(0, 0.1, len(learner.initial_dense))

    def gradients():
        return learner.gradients(batch, pooling.forward(rows), dense)

    _, for_bags, for_dense = gradients()
    for values, claimed in ((rows, pooling.backward(for_bags)), (dense, for_dense)):
        flat, measured = values.reshape(-1), []
        for place, value in enumerate(flat.tolist()):
            flat[place] = value + 1e-6
            above = gradients().loss
            flat[place] = value - 1e-6
            measured.append((above - gradients().loss) / 2e-6)
            flat[place] = value
        np.testing.assert_allclose(np.ravel(claimed), measured, atol=1e-6, rtol=1e-5)
    assert np.abs(for_bags).max() > 1e-3


@pytest.mark.parametrize("name", LEARNERS)
def test_a_batch_depends_on_its_step_alone(name, tmp_path):
    learner = small_learner(name, tmp_path)
    forwards = [learner.batches(step)[0].keys.tolist() for step in range(9)]
    assert [learner.batches(step)[0].keys.tolist() for step in range(8, -1, -1)] == forwards[::-1]
    assert forwards[0] != forwards[4]


def test_an_epoch_has_every_sample_once(tmp_path):
    learner = small_learner("mf", tmp_path)
    epochs = np.reshape([learner.shuffled_samples(step) for step in range(8)], (2, 40))
    assert np.sort(epochs).tolist() == [list(range(40))] * 2


@given(st.lists(st.lists(st.integers(0, 5), max_size=40), min_size=1, max_size=5))
def test_a_bag_is_summed_from_first_to_last(bags):
    rows = np.float32(np.random.default_rng(0).normal(size=(6, 3)) * 10.0 ** np.arange(6)[:, None])
    keys = np.array([key for bag in bags for key in bag], int)
    pooling = Pooling(Batch(keys, np.cumsum([0, *map(len, bags)])), keys, 6)
    expected = [sum(rows[bag], np.zeros(3, np.float32)) for bag in bags]
    assert np.array_equal(pooling.forward(rows), expected)


def test_a_rank_leaves_out_other_true_tails_and_counts_ties_half():
    entities, relations = np.float32([[0], [1], [2], [3], [-3], [9]]), np.float32([[0]])
    asked, other = np.array([[0, 0, 3]]), [[0, 0, 1]]
    assert filtered_ranks(asked, asked, entities, relations) == 4.5
    assert filtered_ranks(asked, np.vstack([asked, other]), entities, relations) == 3.5


def trained_quality(name, *data, **options):
    learner = LEARNERS[name](data[0], Options(**options), *data[1:])
    with threadpool_limits(1):
        return quality(learner, reference_of(learner))


@pytest.mark.full
def test_transe_on_codex_s(data):
    graph = readers.read_triples(data / "codex-s")
    assert trained_quality("transe", graph, devices=4, batch=128)["mrr"] >= 0.30


@pytest.mark.full
def test_matrix_factorisation_on_movielens(data):
    ratings = readers.read_ratings(data / "movielens/ratings.csv")
    assert trained_quality("mf", *ratings)["rmse"] <= 0.885


@pytest.mark.full
@pytest.mark.parametrize("seeds", [1, 3])
def test_dlrm_on_criteo(data, seeds):
    train, *tests = (data / "criteo" / f"{split}.csv" for split in ("train", "dev", "test"))
    logs = readers.read_click_log(train, tests)
    aucs = [trained_quality("dlrm", *logs, seed=seed)["auc"] for seed in range(seeds)]
    assert np.mean(aucs) >= 0.70
