"""A small version of scripts/compare_with_torch.py."""

from functools import partial

import numpy as np
import pytest

import keras_vda as vda

BLOCKS, SIZE = (1,), 8


def tinted_batches():
    """Three classes of colour. The last three target images are a blend of all."""
    rng = np.random.default_rng(0)
    for _ in range(20):
        labels = rng.integers(3, size=(2, 32))
        colors = 60 + 120 * np.eye(3)[labels]
        colors[1, -3:] = 100
        pixels = rng.normal(colors[:, :, None, None], 20, (2, 32, SIZE, SIZE, 3)).astype("float32")
        yield {"source": pixels[0], "target": pixels[1] + 10}, labels[0]


@pytest.fixture
def comparison_of(script, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setattr(script("speed.keras_networks"), "IMAGE_SIZE", SIZE)
    module, batches = script("agreement.comparison"), list(tinted_batches())

    def comparison_of(method, **options):
        backbone = script("speed.keras_networks").resnet(BLOCKS)
        network = vda.Classifier(backbone, script("speed.workload").CLASSES, SIZE, bottleneck=16)
        if method == "fixbi":
            module.fit_head(network, batches[:4])
        return module.Comparison(method, network, BLOCKS, batches, **options)

    return comparison_of


@pytest.mark.parametrize("method", ["mcc", "fixbi"])
def test_each_step_is_plain_pytorchs_from_the_same_weights(method, comparison_of):
    comparison = comparison_of(method)
    loss, weights = comparison.stepwise_gaps()
    assert loss < 1e-5 and weights < 2e-2
    if method == "fixbi":  # the steps cover both of its phases
        logs = comparison.ours()[1]
        assert any(each["penalty_loss_sd"] > 0 for each in logs[:10])
        assert all(each["matching_loss_td"] > 0 < each["consistency_loss"] for each in logs[10:])


@pytest.mark.once
def test_another_loss_does_not_agree(comparison_of, script, monkeypatch):
    reference = script("agreement.reference")
    other = partial(reference._class_confusion, temperature=1.0)
    monkeypatch.setattr(reference, "_class_confusion", other)
    assert comparison_of("mcc").stepwise_gaps()[0] > 1e-3
