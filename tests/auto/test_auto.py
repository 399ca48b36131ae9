"""`auto`'s parts, on generated features and against independent references."""

import json

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize

from keras_vda.auto.active_learning import most_informative
from keras_vda.auto.candidates import names, probe
from keras_vda.auto.candidates.probe import LOGIT_SCALE, RIDGE, optimism
from keras_vda.auto.confidence import FITTED, Calibration, temperature_for, tempered
from keras_vda.auto.decision import decide
from keras_vda.auto.explanation import explanation
from keras_vda.auto.few_labels import Given
from keras_vda.auto.graph import Graph
from keras_vda.auto.labelling import Labeller
from keras_vda.auto.problem import Problem
from keras_vda.auto.self_training import LeaveOneOut
from keras_vda.auto.statistics import ClassStatistics
from keras_vda.auto.unknown import voted
from keras_vda.networks.backbones import FULL, QUICK
from tests.auto.features import CALIBRATION, CLASSES, DIRECTIONS, accuracy, draw, shifted

pytestmark = pytest.mark.once


def test_the_probe_is_ridge_regression_with_equally_weighted_classes():
    source, labels = draw([3, 30, 10], np.random.default_rng(0))
    problem = Problem.of(source, labels, source, [24, 40])
    weights = 1 / np.bincount(labels)[labels]
    reference = Ridge(RIDGE).fit(problem.source.astype(float), np.eye(3)[labels], weights)
    np.testing.assert_allclose(probe(problem), LOGIT_SCALE * reference.coef_.T, atol=1e-3)


def test_the_probes_optimism_is_what_it_loses_without_an_image():
    source, labels = draw([6, 9, 5], np.random.default_rng(0), noise=0.3)
    problem = Problem.of(source, labels, source, [64])
    rows, weights = problem.source.astype(float), 1 / np.bincount(labels)[labels]
    wanted = LOGIT_SCALE * (np.eye(3)[labels] - 1 / 3)
    expected = [
        Ridge(RIDGE, fit_intercept=False)
        .fit(*(np.delete(each, i, 0) for each in (rows, wanted, weights)))
        .predict(rows[i : i + 1])[0]
        for i in range(20)
    ]
    held_out = rows @ probe(problem) - optimism(problem, probe(problem))
    np.testing.assert_allclose(held_out, expected, atol=1e-2)


@pytest.mark.parametrize("width", [5, 30])
def test_a_row_is_predicted_from_the_others_alone(width):
    rng = np.random.default_rng(0)
    features, values = rng.normal(size=(12, width)), rng.normal(size=(12, 2))
    rows, centered = normalize(features - features.mean(axis=0)), values - values.mean(axis=0)
    expected = [
        Ridge(1, fit_intercept=False)
        .fit(np.delete(rows, i, 0), np.delete(centered, i, 0))
        .predict(rows[i : i + 1])[0]
        for i in range(12)
    ]
    np.testing.assert_allclose(LeaveOneOut(features).predict(values), expected, atol=1e-8)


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
def test_near_the_limit_it_cannot_tell_and_its_range_allows_for_both(factor):
    problem, truth = shifted([20] * 6 + [25, 15])
    labeller = Labeller(problem)
    _, sign = labeller.opened(expit(labeller.novelty @ CALIBRATION.novelty))
    unsure = decide(problem, CALIBRATION._replace(foreign_limit=factor * sign), False)
    assert unsure.foreign.any() == (factor < 1)
    assert unsure.interval[0] < (truth < CLASSES).mean()
    assert "cannot tell" in explanation(unsure, "abcdef")
    if factor > 1:
        assert (truth[unsure.most_novel] == CLASSES).all()
    assert "cannot tell" not in explanation(decide(problem, CALIBRATION, False), "abcdef")


@pytest.mark.parametrize(
    ("counts", "rejects"),
    [([7] * 6 + [6], False), ([70] * 6 + [60], True), ([4] * 6 + [8], True)],
)
def test_a_small_target_needs_more_than_an_eighth_of_foreign_images(counts, rejects):
    decision = decide(shifted(counts)[0], CALIBRATION._replace(foreign_limit=0.1), False)
    assert decision.foreign.any() == rejects
    assert ("cannot tell whether" in explanation(decision, "abcdef")) != rejects


@pytest.mark.parametrize("seed", range(3))
def test_foreign_classes_are_found_however_near_they_lie(seed):
    rng = np.random.default_rng(seed)
    (source, labels), (target, truth) = draw([20] * 6, rng, 0.02), draw([20] * 8, rng, 0.02)
    # Each is mostly a known class, and all classes share much more than sets them apart.
    target[truth > 5] = 0.5 * target[truth > 5] + 0.6 * DIRECTIONS[truth[truth > 5] - 6]
    problem = Problem.of(source + 3 * DIRECTIONS[-1], labels, target + 3 * DIRECTIONS[-1], [64])
    assert accuracy(decide(problem, CALIBRATION, False).labels, truth.clip(max=6)) > 0.95


def test_no_sign_of_other_classes_is_said_only_where_they_would_show():
    clear, blurred = (shifted([30] * 6, noise=noise)[0] for noise in (0.08, 0.6))
    small = decide(shifted([20] * 6)[0], CALIBRATION, False)
    assert "cannot tell whether" in explanation(small, "abcdef")
    assert "no sign" in explanation(decide(clear, CALIBRATION, False), "abcdef")
    assert "cannot tell whether" in explanation(decide(blurred, CALIBRATION, False), "abcdef")


def test_the_vote_mends_single_mistakes_about_what_is_foreign():
    rows, truth = draw([20, 20, 20], np.random.default_rng(0))
    chances = (truth == 2) * 1.0
    chances[[0, 20, 40, 41]] = [1, 1, 0, 0]
    foreign = voted(LeaveOneOut(rows), np.eye(2)[truth % 2], chances)
    assert foreign.tolist() == (truth == 2).tolist()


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


def test_the_range_widens_for_few_or_uneven_images_and_is_not_claimed_for_other_backbones():
    even, uneven = np.array([0.5, 0.5]), np.array([0.9, 0.1])
    low, high = CALIBRATION.interval(0.7, 1000, even)
    for lower, higher in (
        CALIBRATION.interval(0.7, *each) for each in ((10, even), (1000, uneven))
    ):
        assert lower < low < 0.7 < high < higher
    assert {FULL, QUICK} <= json.loads(FITTED.read_bytes()).keys()
    assert Calibration.of("resnet18").interval(0.9, 1000, even) == (0, 1)


def test_a_gain_is_claimed_only_where_there_is_one_and_is_no_larger():
    claimed = []
    for counts, offset in [([60] * 6, 1.6), ([60] * 6, 0.1), ([2] * 6, 1.6)]:
        problem, truth = shifted(counts, offset=offset)
        decision = decide(problem, CALIBRATION, closed_set=True)
        gain = accuracy(decision.labels, truth) - (decision.candidates["probe"] == truth).mean()
        assert decision.least_gain <= gain
        claimed.append(decision.least_gain)
    assert claimed[0] > 0.2 and claimed[1] <= 0 and claimed[2] < claimed[0] - 0.2
    assert decide(problem, CALIBRATION.unchecked(), True).least_gain == 0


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
    drawn.fit(*ClassStatistics.of(features, labels).sample(0, 40_000))
    assert drawn.classes_.tolist() == [0, 2]
    np.testing.assert_allclose(drawn.means_, reference.means_, atol=1e-3)
    np.testing.assert_allclose(drawn.covariance_, reference.covariance_, atol=0.25)
    monkeypatch.setattr("keras_vda.auto.statistics.COMPONENTS", 2)
    drawn.fit(*ClassStatistics.of(features, labels).sample(0, 40_000))
    np.testing.assert_allclose(*(np.diag(x.covariance_) for x in (drawn, reference)), rtol=0.05)
