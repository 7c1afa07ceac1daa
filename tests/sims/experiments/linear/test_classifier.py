from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import check_estimator

from nearmem import InputError, LinearAlgorithm, LinearClassifier
from tests.sims.experiments.linear import dense

HERE = Path(__file__).parent
DATA = dense(200, 5)
X, Y = DATA.x * [1, 1e4, 1e-4, 1, 1] + [0, 0, 0, 500, 0], np.array(["no", "yes"])[DATA.y]


def small(algo="admm", **changes):
    return LinearClassifier(algo, **{"dpus": 2, "epochs": 2, **changes})


def test_in_a_pipeline_under_cross_validation():
    categories = np.random.default_rng(0).integers(4, size=(240, 3))
    pipeline = make_pipeline(OneHotEncoder(), small())
    assert cross_val_score(pipeline, categories, categories[:, 0] < 2, cv=3).min() == 1


def test_scikit_learns_own_checks():
    check_estimator(small(dpus=1, epochs=5, engine="model"), on_skip=None)


def test_units_and_storage_of_features_do_not_matter():
    plain, odd = small().fit(DATA.x, Y), small().fit(sparse.coo_matrix(X), Y)
    assert odd.run_.verified
    assert odd.decision_function(X) == pytest.approx(plain.decision_function(DATA.x), abs=0.01)


@pytest.mark.parametrize(
    ("given", "plain"),
    [
        ({"dpus": np.int64(2), "epochs": 2.0, "seed": np.uint8(0)}, {}),
        ({"rate": np.float32(0.5), "scale": np.True_, "loss": "LR"}, {"rate": 0.5}),
        ({"class_weight": [1, np.int8(3)]}, {"class_weight": {"no": 1, "yes": 3}}),
        ({"machine": {"dpu": {"launch_us": np.int64(250)}}}, {}),
        (
            {"algo": "ma-sgd", "local_steps": np.int64(3), "shards": "Sorted"},
            {"algo": "ma-sgd", "local_steps": 3, "shards": "sorted"},
        ),
    ],
)
def test_arguments_that_users_expect_to_work(given, plain):
    ours, theirs = (small(engine="model", **each).fit(X, Y).run_ for each in (given, plain))
    assert (ours.digest, ours.time_s) == (theirs.digest, theirs.time_s)


def test_without_a_seed_each_fit_shuffles_afresh():
    first, second = (small(seed=None, engine="model").fit(X, Y).run_ for _ in range(2))
    assert first.digest != second.digest


@pytest.mark.parametrize("value", [True, -1.5, "many", [2, None], {"a": "b"}, float("nan"), len])
@pytest.mark.parametrize(
    "name", sorted(small().get_params().keys() - {"scale", "verify", "scheduler"})
)
def test_any_other_argument_is_an_input_error(name, value):
    with pytest.raises(InputError):
        small(**{"engine": "model", name: value}).fit(X, Y)


def test_a_saved_model_predicts_the_same(tmp_path):
    fitted = small().fit(X, Y.astype(object))
    fitted.save(tmp_path / "model.npz")
    loaded = LinearClassifier.load(tmp_path / "model.npz")
    assert loaded.predict(X).tolist() == fitted.predict(X).tolist()
    assert (loaded.predict_proba(X) == fitted.predict_proba(X)).all()


def test_the_stored_model_of_format_1():
    model = LinearClassifier.load(HERE / "model-1.npz")
    assert model.decision_function([[1, 1], [0, 2]]).tolist() == [1.5, -1.5]
    assert model.predict([[1, 1], [0, 2]]).tolist() == ["yes", "no"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "format 2, but this nearmem reads 1"),
        ({"classes": np.array([None, 1])}, "expected a model"),
        ({"coef": np.zeros((2, 2))}, "expected a model"),
    ],
)
def test_other_files_are_refused(tmp_path, change, message):
    with np.load(HERE / "model-1.npz") as stored:
        np.savez(tmp_path / "model.npz", **{**stored, **change})
    with pytest.raises(InputError, match=message):
        LinearClassifier.load(tmp_path / "model.npz")


class Gossip(LinearAlgorithm):
    """Each DPU keeps a model of its own, and averages it with its neighbour's."""

    def start(self, workers):
        return {"weights": workers.zeros(), "models": workers.zeros(each=True)}

    def epoch(self, workers, state, plan, rate):
        models = workers.descend(state["models"], rate / plan.dpus, plan.batches)
        return {"weights": models.mean(axis=0), "models": (models + np.roll(models, 1, 0)) / 2}


def test_an_algorithm_of_ones_own():
    rtl, model = (small(Gossip, dpus=4, engine=each).fit(X, Y) for each in ("rtl", "model"))
    assert (rtl.run_.name, rtl.run_.verified) == ("Gossip", True)
    assert rtl.run_.digest == model.run_.digest
    assert rtl.score(X, Y) > small().fit(X, Y).score(X, Y) - 0.05


@pytest.mark.parametrize(
    ("epoch", "message"),
    [
        (lambda workers, w: {"weights": w * np.nan}, "NaN"),
        (lambda workers, w: {"weights": workers.gradient(w[1:])}, r"shape \(5,\): expected"),
        (lambda workers, w: {"weights": workers.descend(w, 0.1, 999)}, "999 steps: expected 1 to"),
        (lambda workers, w: {"weights": workers.descend(w, 0.1, 1)}, '"weights"'),
        (lambda workers, w: w, '"weights"'),
    ],
)
def test_its_mistakes_are_named(epoch, message):
    class Wrong(LinearAlgorithm):
        def epoch(self, workers, state, plan, rate):
            return epoch(workers, state["weights"])

    with pytest.raises(InputError, match=message):
        small(Wrong(), engine="model").fit(X, Y)
