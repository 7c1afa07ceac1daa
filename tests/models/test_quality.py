import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from nearmem.models.quality import auc


@given(st.lists(st.tuples(st.booleans(), st.integers(-3, 3) | st.floats(-9, 9)), min_size=1))
def test_auc_is_scikit_learns(samples):
    labels, scores = zip(*samples, strict=True)
    expected = pytest.approx(roc_auc_score(labels, scores)) if len(set(labels)) == 2 else None
    assert auc(labels, scores) == expected
