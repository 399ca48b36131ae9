"""Which checkpoint `train` keeps, without a target label."""

import numpy as np
import pytest

import keras_vda as vda
from tests.samples import StopAt, assert_same_weights, read_csv

pytestmark = pytest.mark.once


def test_train_selects_a_checkpoint_also_across_a_break(studio, tmp_path, monkeypatch, no_report):
    settings = studio | {"select": "snd", "source_val": 0.3, "progress": vda.Progress()}
    monkeypatch.setattr("keras_vda.training.runner.TELLING_DIFFERENCE", -1e9)
    whole = vda.train(**settings, out=tmp_path / "whole")
    history = [row for row in read_csv(whole.directory.history) if row["stage"] == "mcc"]
    scores = {int(row["step"]): float(row["snd"]) for row in history if row["snd"]}
    assert len(scores) == 10 and scores[whole.metrics["selected_step"]] == max(scores.values())
    assert whole.metrics["selected_step"] < 20
    assert whole.metrics["scores"]["snd"] == pytest.approx(max(scores.values()), abs=1e-5)
    assert whole.metrics["scores"]["source_accuracy"] in np.round(np.arange(7) / 6, 6)
    with pytest.raises(KeyboardInterrupt):
        vda.train(**settings | {"progress": StopAt("mcc", 19)}, out=tmp_path / "broken")
    assert_same_weights(whole.model, vda.train(**settings, out=tmp_path / "broken").model)


def test_a_method_that_does_not_outscore_source_only_is_not_shipped(studio, tmp_path):
    def train(out, **changes):
        usual = {"target": studio["source"], "progress": vda.Progress(), "out": tmp_path / out}
        return vda.train(**studio | usual | {"steps": 60} | changes)

    plain, harmful = train("plain", method="source-only"), {"method": "minent", "weight": 100}
    kept, last = train("kept", **harmful), train("last", **harmful, select=None)
    assert last.metrics["target_accuracy"] < plain.metrics["target_accuracy"] == 100
    assert kept.metrics["selected_step"] == 0 and "select=none" in kept.metrics["warnings"][-1]
    assert_same_weights(kept.model, plain.model)
    fixbi = train("fixbi", method="fixbi", baseline="minent", stages={"minent": {"weight": 100}})
    assert any("--set minent.select=none" in each for each in fixbi.metrics["warnings"])
    assert fixbi.metrics["baseline_mean_class_accuracy"] == 100
    assert "<b>100.0&nbsp;%</b>starting model" in fixbi.directory.report.read_text("utf-8")
