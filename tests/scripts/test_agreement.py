"""A small version of scripts/compare_with_torch.py. `-s` prints the gaps."""

from functools import partial

import keras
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


@pytest.fixture
def compare(comparison_of):
    import torch

    def once(method, options):
        comparison = comparison_of(method, **options)
        ours, logs = comparison.ours()
        print(gaps := ours.gaps(comparison.plain(torch.float64)))
        return max(gaps), logs

    def compare(method, tolerance, **options):
        """Rounding can flip a ReLU and part one pair of runs. A fault would part them all."""
        for seed in range(8):
            keras.utils.set_random_seed(seed)
            gap, logs = once(method, options)
            if gap < tolerance:
                return logs
        pytest.fail(f"No start agrees within {tolerance}.")

    return compare


def test_mcc_follows_plain_pytorch(compare):
    compare("mcc", 1e-3)


@pytest.mark.slow
def test_a_falling_rate_parts_them_slightly(compare):
    compare("mcc", 1e-2, decay=1e-3)


def test_fixbi_follows_plain_pytorch_through_both_phases(compare):
    logs = compare("fixbi", 1e-3)
    assert any(each["penalty_loss_sd"] > 0 for each in logs[:10])
    assert all(each["matching_loss_td"] > 0 < each["consistency_loss"] for each in logs[10:])


@pytest.mark.once
def test_single_steps_agree_unless_the_loss_differs(comparison_of, script, monkeypatch):
    keras.utils.set_random_seed(0)
    comparison, reference = comparison_of("mcc"), script("agreement.reference")
    loss, weights = comparison.stepwise_gaps()
    assert loss < 1e-5 and weights < 1e-2
    other = partial(reference._class_confusion, temperature=1.0)
    monkeypatch.setattr(reference, "_class_confusion", other)
    assert comparison.stepwise_gaps()[0] > 1e-3
