"""The estimator on real tables and text."""

import numpy as np
import pytest

pytestmark = pytest.mark.once


def test_it_gains_on_the_mean_and_loses_nowhere(script, data_dir):
    if not (data_dir / "rows").is_dir():
        pytest.skip("KERAS_VDA_DATA has no rows/")
    study, folder = script("table_accuracy"), data_dir / "rows"
    gains = [study.measure(folder, *case)["gain"] for case in study.cases(folder)]
    assert len(gains) == 9 and np.mean(gains) > 5 and min(gains) > -3
