"""`auto`'s parts, on generated features and against independent references."""

import json

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize

from keras_vda.auto import backbone
from keras_vda.auto.active_learning import most_informative
from keras_vda.auto.candidates import names, probe
from keras_vda.auto.candidates.probe import LOGIT_SCALE, RIDGE
from keras_vda.auto.confidence import FITTED, Calibration, likely_gain, temperature_for, tempered
from keras_vda.auto.decision import decide
from keras_vda.auto.few_labels import Given
from keras_vda.auto.graph import Graph
from keras_vda.auto.labelling import Labeller
from keras_vda.auto.problem import Problem
from keras_vda.auto.self_training import LeaveOneOut
from keras_vda.auto.statistics import ClassStatistics
from keras_vda.auto.unknown import voted

pytestmark = pytest.mark.once

CLASSES, WIDTH = 6, 64
DIRECTIONS = normalize(np.random.default_rng(0).normal(size=(CLASSES + 3, WIDTH)))
CALIBRATION = Calibration.of(backbone.FULL)


def draw(counts, rng, noise=0.08):
    labels = np.repeat(np.arange(len(counts)), counts)
    return DIRECTIONS[labels] + rng.normal(0, noise, (len(labels), WIDTH)), labels


def shifted(counts, seed=0, noise=0.08, offset=0.6, texts=None):
    """A problem whose target is moved towards class 0, and its truth. Later classes are foreign."""
    rng = np.random.default_rng(seed)
    (source, labels), (target, truth) = draw([20] * CLASSES, rng), draw(counts, rng, noise)
    target += offset * (DIRECTIONS[0] + DIRECTIONS[-1])
    return Problem.of(source, labels, target, [WIDTH], texts), truth.clip(max=CLASSES)


def accuracy(scores, truth):
    return (scores.argmax(axis=1) == truth).mean()


def test_the_probe_is_ridge_regression_with_equally_weighted_classes():
    source, labels = draw([3, 30, 10], np.random.default_rng(0))
    problem = Problem.of(source, labels, source, [24, 40])
    weights = 1 / np.bincount(labels)[labels]
    reference = Ridge(RIDGE).fit(problem.source.astype(float), np.eye(3)[labels], weights)
    np.testing.assert_allclose(probe(problem), LOGIT_SCALE * reference.coef_.T, atol=1e-3)


def test_a_row_is_predicted_from_the_others_alone():
    rng = np.random.default_rng(0)
    rows, values = normalize(rng.normal(size=(12, 5))), rng.normal(size=(12, 2))
    expected = [
        Ridge(1, fit_intercept=False)
        .fit(np.delete(rows, i, 0), np.delete(values, i, 0))
        .predict(rows[i : i + 1])[0]
        for i in range(12)
    ]
    np.testing.assert_allclose(LeaveOneOut(rows).predict(values), expected, atol=1e-8)


def test_smoothing_keeps_within_a_cluster_and_spares_an_outlier():
    rows, labels = draw([15, 15, 1], np.random.default_rng(0))
    values = np.array([0.0, 1.0, 5.0])[labels]
    values[0] = 1
    smoothed = Graph(rows).smoothed(values)
    assert smoothed[:15].max() < 0.5 and smoothed[15:30].min() > 0.99 and smoothed[-1] > 4


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("counts", "offset"), [([20] * 6, 1.6), ([0, 30, 0, 30], 1.1), ([60, 40, 20, 10, 6, 4], 1.6)]
)
def test_a_closed_target_is_recovered_and_nothing_is_rejected(counts, offset, seed):
    problem, truth = shifted(counts, seed, offset=offset)
    decision = decide(problem, CALIBRATION, closed_set=False)
    assert (decision.candidates["probe"] == truth).mean() < 0.95
    assert accuracy(decision.labels, truth) > 0.97 and decision.labels.shape[1] == CLASSES
    assert decision.present(CLASSES).tolist() == [c in truth for c in range(CLASSES)]


@pytest.mark.parametrize("seed", range(3))
def test_foreign_classes_are_rejected_and_grouped(seed):
    problem, truth = shifted([20] * 6 + [25, 15], seed)
    decision = decide(problem, CALIBRATION, closed_set=False)
    assert accuracy(decision.labels, truth) > 0.95
    first, second = decision.groups
    assert np.isin(first, range(120, 145)).mean() > 0.9 < np.isin(second, range(145, 160)).mean()
    closed = decide(problem, CALIBRATION, closed_set=True)
    assert closed.labels.shape[1] == CLASSES and not closed.groups


@pytest.mark.parametrize("factor", [0.9, 1.1])
def test_near_the_novelty_limit_it_cannot_tell_and_its_range_allows_for_both(factor):
    problem, truth = shifted([20] * 6 + [25, 15])
    limit = factor * Labeller(problem).closed.scores.novelty.mean()
    sure, unsure = (
        decide(problem, CALIBRATION._replace(novelty_limit=limit, limit_spread=spread), False)
        for spread in (1.05, 1.2)
    )
    np.testing.assert_array_equal(sure.labels, unsure.labels)
    assert unsure.foreign.any() == (factor < 1)
    assert unsure.interval[0] < (truth < CLASSES).mean() < sure.interval[0]
    assert "cannot tell whether" in unsure.explanation("abcdef")
    assert "cannot tell" not in sure.explanation("abcdef")


def test_the_vote_mends_single_mistakes_about_what_is_foreign():
    rows, truth = draw([20, 20, 20], np.random.default_rng(0))
    labels = truth.copy()
    labels[[0, 20, 40, 41]] = [2, 2, 0, 1]
    assert voted(rows, labels, classes=2).tolist() == (truth == 2).tolist()


@pytest.mark.parametrize("counts", [[1], [2], [0, 1, 1]])
def test_a_tiny_target_keeps_what_the_source_says(counts):
    problem, truth = shifted(counts, offset=0.1)
    decision = decide(problem, CALIBRATION, closed_set=False)
    assert accuracy(decision.labels, truth) == 1 and np.ptp(decision.interval) > 0.2


def test_identical_images_give_finite_labels():
    same = np.ones((8, 4))
    decision = decide(Problem.of(same, np.arange(8) % 2, same, [4]), CALIBRATION, False)
    assert np.isfinite(decision.labels).all() and decision.estimate < 0.5


def test_only_names_that_fit_the_source_are_used():
    right, rng = DIRECTIONS[:CLASSES], np.random.default_rng(0)
    problem, truth = shifted([20] * 6, offset=0, texts=right)
    assert accuracy(problem.target @ names(problem), truth) == 1
    for texts in (np.roll(right, 1, axis=0), rng.normal(size=(CLASSES, 1)) * DIRECTIONS[-1]):
        assert names(shifted([20] * 6, texts=texts)[0]) is None
    problem, truth = shifted([20] * 6, texts=right[[1, 0, 2, 3, 4, 5]])
    assert accuracy(decide(problem, CALIBRATION, closed_set=False).labels, truth) == 1


def test_the_estimate_falls_with_the_accuracy():
    found = []
    for noise in (0.1, 0.35, 1.0):
        problem, truth = shifted([30] * 6, noise=noise)
        decision = decide(problem, CALIBRATION, closed_set=True)
        found.append((decision.estimate, accuracy(decision.labels, truth)))
    assert (np.diff(found, axis=0) < -0.05).all()


def test_the_range_covers_sampling_error_and_is_not_claimed_for_other_backbones():
    exact, rng = CALIBRATION._replace(error=0.0), np.random.default_rng(0)
    low, high = exact.interval(0.7, 200)
    shares = rng.binomial(200, 0.7, 5000) / 200
    assert ((low <= shares) & (shares <= high)).mean() == pytest.approx(0.8, abs=0.04)
    assert {backbone.FULL, backbone.QUICK} <= json.loads(FITTED.read_bytes()).keys()
    assert Calibration.of("resnet18").interval(0.9, 1000) == (0, 1)


def test_a_gain_must_outlast_the_doubt():
    before = np.eye(2)[[0, 0, 1, 1] * 100]
    after = np.array([[0.9, 0.1], [0.2, 0.8]])[[0, 1, 1, 1] * 100]
    assert likely_gain(before, after, 0.1) == pytest.approx((100 * (0.8 - 0.2 - 0.2) - 10) / 400)
    assert likely_gain(before, after, 0.35) < 0
    assert likely_gain(before[:8], after[:8], 0.1) < 0


def test_temperatures_reach_the_confidence_and_keep_the_classes():
    rng = np.random.default_rng(0)
    logits, chances = 5 * rng.normal(size=(50, 4)), rng.uniform(0.4, 0.6, 50)
    found = tempered(logits, chances)
    np.testing.assert_allclose(found.max(axis=1), chances, atol=1e-4)
    assert (found.argmax(axis=1) == logits.argmax(axis=1)).all()
    temperature = temperature_for(softmax(logits, axis=1), 0.5)
    assert softmax(logits / temperature, axis=1).max(axis=1).mean() == pytest.approx(0.5, abs=1e-4)


def test_labels_mend_a_class_that_looks_like_another_and_teach_a_new_one():
    problem, truth = shifted([20] * 6 + [20])
    truth = np.select([truth == 0, truth == 1], [1, 0], truth)
    rows = np.r_[0:5, 20:25, 120:125]
    decision = decide(problem, CALIBRATION, False, Given(rows, truth[rows], CLASSES + 1))
    assert accuracy(decision.labels, truth) > 0.95 and not decision.foreign.any()


def test_the_chosen_images_are_unsure_varied_and_from_each_foreign_group():
    features, labels = draw([20] * 8, np.random.default_rng(0))
    probabilities = np.where((labels < 3)[:, None], 0.5, [[1.0, 0.0]])
    rows = most_informative([features], probabilities, labels > 5, 5)
    assert sorted(labels[rows]) == [0, 1, 2, 6, 7]
    same = most_informative([np.ones((9, 4))], np.ones((9, 1)), np.zeros(9, bool), 9)
    assert sorted(same) == list(range(9))


def test_drawn_features_have_the_sources_means_and_covariance(monkeypatch):
    rng, labels = np.random.default_rng(0), np.arange(300) % 2 * 2
    features = (rng.normal(size=(300, 6)) @ rng.normal(size=(6, 6)) + labels[:, None]).astype("f")
    reference = LinearDiscriminantAnalysis(store_covariance=True).fit(features, labels)
    drawn = LinearDiscriminantAnalysis(store_covariance=True)
    drawn.fit(*ClassStatistics.of(features, labels).sample(40_000, seed=0))
    assert drawn.classes_.tolist() == [0, 2]
    np.testing.assert_allclose(drawn.means_, reference.means_, atol=1e-3)
    np.testing.assert_allclose(drawn.covariance_, reference.covariance_, atol=0.25)
    monkeypatch.setattr("keras_vda.auto.statistics.COMPONENTS", 2)
    drawn.fit(*ClassStatistics.of(features, labels).sample(40_000, seed=0))
    np.testing.assert_allclose(*(np.diag(x.covariance_) for x in (drawn, reference)), rtol=0.05)
