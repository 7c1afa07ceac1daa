"""The defaults, and the reference's mathematics, against scikit-learn."""

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from nearmem import LinearClassifier
from nearmem.host_driver.data import read_labelled
from nearmem.sims.setup import Setup
from tests.sims.experiments.linear import ALGORITHMS, dense, train
from tests.sizes import in_full

LOSSES = ["lr", pytest.param("svm", marks=pytest.mark.full)]


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    ("files", "least"),
    [
        in_full(["a9a/a9a", "a9a/a9a.t"], {"accuracy": 0.84, "auc": 0.895}),
        (["agaricus/agaricus.txt.train", "agaricus/agaricus.txt.test"], {"accuracy": 0.99}),
        in_full(["criteo/train.csv", "criteo/dev.csv", "criteo/test.csv"], {"auc": 0.69}),
    ],
    ids=["a9a", "agaricus", "criteo"],
)
def test_real_data(data, files, least, loss):
    training, test = read_labelled(data / files[0], [data / each for each in files[1:]])
    settings = {"loss": loss, "dpus": 16, "epochs": 10}
    for run in train(training, (*ALGORITHMS, "cpu"), Setup(engine="model"), test, **settings):
        assert all(run.metrics[name] >= level for name, level in least.items()), run.metrics
        assert run.name == "cpu" or abs(run.metrics["float_gap_auc"]) < 0.005


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("load", [load_breast_cancer, in_full(load_digits)])
def test_unscaled_data_comes_within_a_point_of_scikit_learn(load, loss):
    x, y = load(return_X_y=True)
    y, folds = y > y.max() / 2, StratifiedKFold(4, shuffle=True, random_state=0)
    theirs = cross_val_score(make_pipeline(StandardScaler(), LogisticRegression()), x, y, cv=folds)
    for algorithm in (*ALGORITHMS, "cpu"):
        model = LinearClassifier(algorithm, loss=loss, engine="model")
        assert cross_val_score(model, x, y, cv=folds).mean() > theirs.mean() - 0.01, algorithm


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_a_large_penalty_and_class_weights_give_the_true_minimum(algorithm, penalty):
    data, strength = dense(1024, 12), 0.06
    x, y = data.x.astype(float), data.y
    ours = LinearClassifier(algorithm, dpus=4, epochs=30, batch=32, rate=0.2, engine="model")
    ours.set_params(penalty=penalty, strength=strength, class_weight={0: 1, 1: 3}, scale=False)
    ours.fit(x, y)

    # At the minimum, the loss's gradient cancels the penalty's.
    w, residuals = ours.coef_[0], (ours.predict_proba(x)[:, 1] - y) * (1 + 2 * y)
    pull = -x.T @ residuals / len(y) / strength
    assert abs(residuals.mean()) < 0.01
    if penalty == "l2":
        assert pull == pytest.approx(w, abs=0.1)
    else:
        is_used = np.abs(w) > 0.01
        assert 0 < is_used.sum() < len(w)
        assert pull[is_used] == pytest.approx(np.sign(w[is_used]), abs=0.1)
        assert np.abs(pull).max() < 1.1


@pytest.mark.full
def test_on_sorted_shards_admm_undoes_the_drift_that_averaging_keeps(data):
    training, test = read_labelled(data / "a9a/a9a", [data / "a9a/a9a.t"])
    settings = {"dpus": 256, "epochs": 30, "shards": "sorted", "local_steps": "epoch"}
    admm, averaging = train(training, ALGORITHMS[:2], Setup(engine="model"), test, **settings)
    assert admm.counters["launches"] == averaging.counters["launches"] == 30
    assert admm.metrics["accuracy"] > 0.845 > 0.82 > averaging.metrics["accuracy"]


@pytest.mark.full
def test_a9a_in_rtl(cli, data):
    (run,) = cli("linear", data / "a9a/a9a", "--test", data / "a9a/a9a.t", "--json").json["runs"]
    assert run["verified"]
    assert run["metrics"]["accuracy"] >= 0.84
    assert run["metrics"]["auc"] >= 0.895
