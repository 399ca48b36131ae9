"""The losses of the methods that the papers compare with, against float64 written from theirs."""

import itertools

import keras
import numpy as np
import pytest
from keras import ops

from keras_vda import losses
from tests import reference
from tests.losses.test_losses import ROWS, assert_matches, random, scales
from tests.reference import backend_gradients, nll, softmax


@pytest.mark.parametrize(("reweight", "normalize"), [(False, False), (True, False), (False, True)])
def test_class_confusion_ablations(reweight, normalize):
    z = random(0)

    def expected(x):
        p, held = softmax(x / 2), softmax(z / 2)
        weights = 1 + reweight * np.exp((held * np.log(held + 1e-5)).sum(axis=1))
        confusion = p.T @ np.diag(ROWS * weights / weights.sum()) @ p
        if normalize:
            confusion /= confusion.sum(axis=1, keepdims=True)
        return (confusion.sum() - np.trace(confusion)) / z.shape[1]

    assert_matches(losses.MinimumClassConfusion(2.0, reweight, normalize), expected, z)


@scales
def test_entropy(scale):
    def expected(z):
        return np.mean([sum(softmax(r)[k] * nll(r, k) for k in range(4)) for r in z / 2])

    assert_matches(losses.MinimumEntropy(2.0), expected, random(1, scale))


@pytest.mark.parametrize("shape", [(8, 4), (3, 9)])
def test_spectral_penalty(shape):
    features = random(2, 1.0, shape)
    assert_matches(losses.SpectralPenalty(), lambda f: np.linalg.svd(f)[1][0] ** 2, features)
    value, (gradient,) = backend_gradients(losses.SpectralPenalty(), 0 * features)
    assert value == 0 and not gradient.any()


def test_feature_norm():
    features, layer = random(3), losses.AdaptiveFeatureNorm(0.3)
    wanted = np.linalg.norm(features, axis=1) + 0.3
    assert_matches(layer, lambda f: ((np.linalg.norm(f, axis=1) - wanted) ** 2).mean(), features)
    assert np.isfinite(backend_gradients(layer, 0 * features)[1][0]).all()


@pytest.mark.parametrize("estimator", ["linear", "quadratic"])
@pytest.mark.parametrize("joint", [False, True])
def test_maximum_mean_discrepancy(estimator, joint):
    n = 4
    arrays = [random(i, shape=(n, 3)) + i for i in range(4 if joint else 2)]
    rows = np.concatenate(arrays[:2])
    scale = np.mean([((a - b) ** 2).sum() for a in rows for b in rows])

    def expected(*given):
        f = np.concatenate(given[:2])
        p = softmax(np.concatenate(given[2:])) if joint else np.zeros((2 * n, 1))

        def k(i, j):
            distance = ((f[i] - f[j]) ** 2).sum()
            on_features = sum(np.exp(-distance / (2 * 2.0**e * scale)) for e in range(-3, 2))
            return on_features * np.exp(-((p[i] - p[j]) ** 2).sum() / (2 * 0.92**2))

        if estimator == "linear":
            pairs = [(i, (i + 1) % n) for i in range(n)]
            return np.mean(
                [k(i, j) + k(n + i, n + j) - k(i, n + j) - k(j, n + i) for i, j in pairs]
            )
        within = [k(i, j) + k(n + i, n + j) for i, j in itertools.permutations(range(n), 2)]
        return np.mean(within) - 2 * np.mean([k(i, n + j) for i, j in np.ndindex(n, n)])

    assert_matches(losses.MaximumMeanDiscrepancy(estimator), expected, *arrays)


@scales
def test_margin_disparity(scale):
    def expected(source, source_rival, target, target_rival):
        agree = [nll(r, z.argmax()) for z, r in zip(source, source_rival, strict=True)]
        pairs = zip(target, softmax(target_rival), strict=True)
        differ = [-np.log(min(1, 1 - p[z.argmax()] + 1e-6)) for z, p in pairs]
        return 3 * np.mean(agree) + np.mean(differ)

    assert_matches(losses.MarginDisparity(3.0), expected, *(random(i, scale) for i in range(4)))


@scales
def test_classifier_discrepancy_and_class_balance(scale):
    first, second = random(4, scale), random(5, scale)
    assert_matches(
        losses.ClassifierDiscrepancy(),
        lambda a, b: np.abs(softmax(a) - softmax(b)).sum() / a.size,
        first,
        second,
    )
    assert_matches(
        losses.ClassBalance(), lambda z: -np.log(softmax(z).mean(0) + 1e-6).mean(), first
    )


@pytest.mark.parametrize("width", [None, 6])
def test_multilinear_map(width):
    features, logits, layer = random(6, 0.5, (ROWS, 3)), random(7), losses.MultilinearMap(width)
    layer(features, logits)
    probe = random(8, 0.5, (ROWS, width or 12))

    def expected(f, _):
        if width:
            on_features, on_classes = layer.get_weights()
            return (probe * (f @ on_features) * (softmax(logits) @ on_classes)).sum() / width**0.5
        return (probe * [np.kron(p, row) for p, row in zip(softmax(logits), f, strict=True)]).sum()

    weights = ops.convert_to_tensor(probe.astype("float32"))
    assert_matches(lambda f, z: ops.sum(layer(f, z) * weights), expected, features, logits)


def test_the_domain_loss_weighs_its_rows():
    kernel, weights = random(9, shape=(4, 1)), np.linspace(0, 2, ROWS, dtype="float32")
    layer = losses.DomainAdversarial(keras.layers.Dense(1, use_bias=False))
    layer(random(0), random(1))
    layer.set_weights([kernel])

    def expected(s, t):
        on_source = weights * np.logaddexp(0, -s @ kernel).ravel()
        return (on_source.mean() + 0.3 * np.logaddexp(0, t @ kernel).mean()) / 2

    given = {"source_weights": ops.convert_to_tensor(weights), "target_weights": 0.3}
    arrays = random(0), random(1)
    assert_matches(lambda s, t: layer(s, t, **given), expected, *arrays, gradient_factors=[-1, -1])


def test_class_weights_follow_each_period_of_predictions():
    layer, batches = losses.ClassWeights(0.5), [random(i) for i in range(5)]
    found = [ops.convert_to_numpy(layer(z, refresh=i % 2 == 1)) for i, z in enumerate(batches)]
    shares = [reference.softmax(np.concatenate(batches[i : i + 2]) / 0.5).mean(0) for i in (0, 2)]
    first, second = (each / each.max() for each in shares)
    np.testing.assert_allclose(found, [np.ones(4), np.ones(4), first, first, second], rtol=1e-5)
