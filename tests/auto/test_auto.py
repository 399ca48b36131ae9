"""`auto`'s judgements, on features with a known truth."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import calinski_harabasz_score, roc_auc_score

from keras_vda.auto.alignment import align
from keras_vda.auto.confidence import (
    COEFFICIENTS,
    chances_of_being_right,
    confidence_features,
    temperature_for,
    tempered,
)
from keras_vda.auto.decision import Decision, reason_for
from keras_vda.auto.hog import hog
from keras_vda.auto.mixing import mix
from keras_vda.auto.moves import without_doubtful_moves
from keras_vda.auto.neighborhood import Neighborhood
from keras_vda.auto.presence import classes_present

pytestmark = pytest.mark.once

CLASSES, WIDTH = 6, 16


def clusters(labels, seed, shift=0.0):
    noise = np.random.default_rng(seed).normal(0, 0.1, (len(labels), WIDTH))
    return np.eye(WIDTH)[labels] + noise + shift * np.eye(WIDTH)[-1]


def neighborhood(target_labels, shift=1.0):
    labels = np.arange(120) % CLASSES
    return Neighborhood(clusters(labels, 0), labels, clusters(target_labels, 1, shift))


def sure_of(classes):
    return softmax(4 * np.eye(CLASSES)[classes], axis=1)


@pytest.mark.parametrize(("shift", "low", "high"), [(0, 0.4, 0.6), (0.3, 0.6, 0.99), (2, 0.99, 1)])
def test_the_shift_is_the_area_under_the_roc_curve_of_distances(shift, low, high):
    near = neighborhood(np.arange(90) % CLASSES, shift)
    both = np.concatenate([near.source, near.target])
    distances = np.sort(np.linalg.norm(both[:, None] - near.source, axis=2), axis=1)
    means = [*distances[:120, 1:4].mean(axis=1), *distances[120:, :3].mean(axis=1)]
    assert near.shift() == pytest.approx(roc_auc_score(np.arange(210) >= 120, means))
    assert low < near.shift() <= high


def test_with_one_source_image_in_each_class_a_shift_is_assumed():
    labels = np.arange(CLASSES)
    assert Neighborhood(clusters(labels, 0), labels, clusters(labels, 1, 0.5)).shift() == 1


def test_smoothing_mends_stray_predictions_and_spares_a_tiny_target():
    truth = np.arange(120) % CLASSES
    stray = np.where(np.arange(120) % 11 == 0, (truth + 1) % CLASSES, truth)
    mended = neighborhood(truth).smoothed_with_care(sure_of(stray)).argmax(axis=1)
    assert (mended != truth).sum() < (stray != truth).sum() / 2
    one_of_each = sure_of(truth[:CLASSES])
    smoothed = neighborhood(truth[:CLASSES], shift=0.3).smoothed(one_of_each)
    np.testing.assert_allclose(smoothed, one_of_each, atol=1e-6)


def test_classes_that_mcc_fills_are_absent_and_those_it_recovers_are_present():
    everything = np.repeat(np.arange(CLASSES), 20)
    half = everything // 2
    found = classes_present(neighborhood(half), sure_of(half), sure_of(everything))
    assert found.tolist() == [True] * 3 + [False] * 3
    hidden = sure_of(everything % 3)
    assert classes_present(neighborhood(everything), hidden, sure_of(everything)).all()


def test_a_model_that_collapsed_is_not_believed():
    truth = np.arange(300) % CLASSES
    near = Neighborhood(
        clusters(truth, 0), truth, clusters(truth, 1, shift=1) * (np.arange(WIDTH) > 5)
    )
    collapsed = sure_of(np.where(np.arange(300) % 10, 0, truth))
    assert near.agreement(collapsed).mean() > 0.8 and not near.believes(collapsed)
    assert classes_present(near, collapsed, sure_of(truth)).all()
    assert neighborhood(truth * 0).believes(sure_of(truth * 0))


def test_a_move_is_undone_only_if_the_features_speak_against_it():
    truth = np.repeat(np.arange(CLASSES), 20)
    rows = np.arange(len(truth))
    unadapted, adapted = np.where(rows < 10, 1, truth), np.where(rows >= 110, 2, truth)
    kept = without_doubtful_moves(neighborhood(truth), sure_of(unadapted), sure_of(adapted))
    np.testing.assert_equal(kept.argmax(axis=1), truth)


def test_blending_keeps_each_level_and_pulls_a_stray_score_to_its_neighbours():
    truth = np.arange(120) % CLASSES
    near, scores = neighborhood(truth), np.eye(CLASSES)[truth] - 3
    np.testing.assert_allclose(near.blended(scores), scores)
    scores[0] = scores[1]
    assert near.blended(scores)[0].argmax() == truth[0]


@pytest.mark.parametrize("sizes", [[20] * 6, [90, 30, 12, 6, 4, 3], [40, 0, 30, 0, 0, 20]])
def test_alignment_finds_hidden_classes_and_leaves_absent_ones_empty(sizes):
    truth, labels = np.repeat(np.arange(CLASSES), sizes), np.arange(120) % CLASSES
    toward_the_first_class = 0.8 * np.eye(WIDTH)[0]
    target = clusters(truth, 1, shift=1) + toward_the_first_class
    unadapted = softmax(10 * target[:, :CLASSES] + 2 * np.eye(CLASSES)[0], axis=1)
    assert (unadapted.argmax(axis=1) == truth).mean() < 0.85
    aligned = align(Neighborhood(clusters(labels, 0), labels, target), unadapted)
    np.testing.assert_equal(aligned.argmax(axis=1), truth)


def test_alignment_keeps_a_dominant_class_that_centring_would_split():
    truth = np.repeat([0, 1], [190, 10])
    near = neighborhood(truth)
    centred = (near.target - near.target.mean(axis=0))[:, :CLASSES]
    assert (centred.argmax(axis=1) == truth).mean() < 0.5
    np.testing.assert_equal(align(near, sure_of(truth)).argmax(axis=1), truth)


@pytest.mark.parametrize("rows", [1, 2, 30])
@pytest.mark.parametrize("alike", [False, True])
def test_alignment_gives_probabilities_for_any_features_and_none_to_an_untaught_class(rows, alike):
    labels, truth = np.array([0, 2, 3]), np.resize([0, 2, 3], rows)
    source, target = (np.ones((len(y), 4)) if alike else clusters(y, 0) for y in (labels, truth))
    aligned = align(Neighborhood(source, labels, target), sure_of(truth))
    np.testing.assert_allclose(aligned[:, labels].sum(axis=1), 1, atol=1e-6)
    assert not aligned[:, [1, 4, 5]].any()
    assert alike or (aligned.argmax(axis=1) == truth).all()


def test_mcc_is_outvoted_where_it_evens_out_classes_and_wins_where_it_mends_them():
    imbalanced, even = np.repeat([0, 1], [100, 20]), np.repeat([0, 1], 60)
    everything = np.ones(CLASSES, bool)
    near = neighborhood(imbalanced)
    mixture = mix(near, sure_of(imbalanced), sure_of(imbalanced), sure_of(even))
    np.testing.assert_equal(mixture.probabilities.argmax(axis=1), imbalanced)
    assert (mixture.mcc_weight, reason_for(near, everything, mixture)) == (0, "adapting hurt")

    truth = np.arange(240) % CLASSES
    near, strayed = neighborhood(truth), sure_of(np.where(np.arange(240) % 11, truth, 0))
    mixture = mix(near, strayed, strayed, sure_of(truth))
    np.testing.assert_equal(mixture.probabilities.argmax(axis=1), truth)
    np.testing.assert_allclose(mixture.probabilities.sum(axis=1), 1)
    assert reason_for(near, everything, mixture) == "all classes"


def test_mcc_counts_more_among_many_classes():
    truth = np.arange(120) % 2
    near = Neighborhood(clusters(truth, 0), truth, clusters(truth, 1, shift=1))
    weights = [mix(near, *[np.eye(count)[truth]] * 3).mcc_weight for count in (2, 8, 32, 300)]
    assert 0 < weights[0] < weights[1] < weights[2] <= weights[3] < 1  # the others keep a vote


def test_source_only_loses_its_vote_when_the_alignment_overturns_it():
    truth = np.arange(120) % CLASSES
    near, right = neighborhood(truth), sure_of(truth)
    sound, misled = (mix(near, each, right, right) for each in (right, sure_of(truth * 0)))
    assert sound.unadapted_weight == pytest.approx((1 - sound.mcc_weight) / 2)
    assert misled.unadapted_weight == 0
    np.testing.assert_allclose(misled.probabilities, right)


def test_outlines_tell_an_edges_place_and_direction_but_not_its_sign():
    edge = np.tile(255.0 * (np.arange(32) > 7), (32, 1))
    found, negative, turned, blank = hog(np.stack([edge, 255 - edge, edge.T, 0 * edge]))
    np.testing.assert_allclose(found, negative, atol=1e-6)
    assert np.linalg.norm(found) == pytest.approx(1) and not blank.any()
    for described, place in ((found, (1, 0)), (turned, (0, 4))):
        across, direction = place
        energy = described.reshape(6, 6, 8) ** 2
        assert energy.sum(axis=(0, 1)).argmax() == direction
        assert energy.sum(axis=(1 - across, 2)).argmax() == 1


@pytest.mark.parametrize("shift", [0, 1, 5])
def test_resemblance_is_the_cosine_that_a_shift_leaves(shift):
    labels = np.arange(CLASSES)
    source = np.eye(WIDTH)[labels]
    near = Neighborhood(source, labels, source + shift * np.eye(WIDTH)[-1])
    assert near.resemblance() == pytest.approx(np.cos(np.arctan(shift)))


@pytest.mark.parametrize(("shift", "wins"), [(1, False), (8, True)])
def test_one_class_outvotes_mcc_only_if_the_target_resembles_the_source(shift, wins):
    truth = np.arange(120) % CLASSES
    collapsed = sure_of(truth * 0)
    near = neighborhood(truth, shift)
    mixture = mix(near, collapsed, collapsed, sure_of(truth))
    np.testing.assert_equal(mixture.probabilities.argmax(axis=1), truth * wins)
    assert (reason_for(near, np.ones(CLASSES, bool), mixture) == "poor features") == wins


def test_a_target_that_is_all_offset_is_not_taken_for_a_familiar_class():
    one_class = np.zeros(120, int)
    guesses, present = sure_of(one_class), np.arange(CLASSES) == 0
    column = list(COEFFICIENTS).index("class's familiarity")
    for shift, reason in ((1, "some classes"), (30, "poor features")):
        near = neighborhood(one_class, shift)
        assert reason_for(near, present, mix(near, guesses, guesses, guesses)) == reason
        assert confidence_features(near, guesses, guesses)[:, column].any() == (shift == 1)


def test_guesses_that_no_neighbour_shares_are_blamed_on_the_features():
    guesses = sure_of(np.random.default_rng(0).integers(CLASSES, size=120))
    near = neighborhood(np.arange(120) % CLASSES)
    mixture = mix(near, guesses, guesses, guesses)
    assert reason_for(near, np.ones(CLASSES, bool), mixture) == "poor features"


def test_the_chances_follow_the_truth():
    truth, rng = np.arange(300) % CLASSES, np.random.default_rng(0)
    for wrong in (0, 0.3, 0.9):
        guesses = np.where(rng.random(300) < wrong, rng.integers(CLASSES, size=300), truth)
        features = confidence_features(neighborhood(truth), *[sure_of(guesses)] * 2)
        chances, right = chances_of_being_right(features), guesses == truth
        assert right.all() or roc_auc_score(right, chances) > 0.95
        assert chances.mean() == pytest.approx(right.mean(), abs=0.2)


def test_the_signs_of_the_targets_shape_are_those_of_their_definitions():
    truth = np.repeat([0, 1, 3], [50, 20, 10])
    near = neighborhood(truth)
    features = dict(
        zip(COEFFICIENTS, confidence_features(near, *[sure_of(truth)] * 2).T, strict=True)
    )
    centers = np.array([near.target[truth == each].mean(axis=0) for each in (0, 1, 3)])
    own, rival, _ = np.sort(np.linalg.norm(near.target[:, None] - centers, axis=2)).T
    np.testing.assert_allclose(features["silhouette"], 1 - own / rival, atol=1e-6)
    ratio = calinski_harabasz_score(near.target, truth) * 2 / 77  # between over within
    assert features["spread between classes"][0] == pytest.approx(ratio / (1 + ratio))
    spreads = [np.trace(np.cov(rows.T, bias=True)) for rows in (near.target, near.source)]
    assert features["target's spread"][0] == pytest.approx(np.log(spreads[0] / spreads[1]))


@pytest.mark.parametrize("rows", [1, 2, 30])
def test_the_signs_are_finite_for_images_that_are_all_alike(rows):
    near = Neighborhood(np.ones((CLASSES, 4)), np.arange(CLASSES), np.ones((rows, 4)))
    assert np.isfinite(confidence_features(near, *[sure_of(np.arange(rows) % 2)] * 2)).all()


def test_the_explanation_names_dropped_classes_and_only_those_who_voted():
    def explanation(reason, *weights, present=(True, False, True), classes=[0, 2] * 6):
        found = (np.array(present), None, {}, [], np.eye(3)[classes])
        features = np.zeros((1, len(COEFFICIENTS)))
        return Decision(reason, 1, *found, features, *weights).explanation(["a", "b", "c"])

    poor = explanation("poor features", 0.9, 0.04)
    assert all(
        part in poor for part in ("hardly", "(a, c)", "MCC 90 %", "s 6 %", "source-only 4 %")
    )
    alone = explanation("some classes", 0)
    assert "(a, c)" in alone and "vote: alignment with the source's classes 100 %." in alone
    narrow = explanation("poor features", 0.5, present=[True] * 3, classes=[1] * 12)
    assert "one class" in narrow and "1 of the 3 classes" in narrow and "hardly" not in narrow


def test_tempering_sets_each_confidence_and_changes_no_class():
    rng = np.random.default_rng(0)
    sure, chances = softmax(rng.normal(0, 3, (50, CLASSES)), axis=1), rng.uniform(0.2, 0.5, 50)
    np.testing.assert_allclose(tempered(sure, chances).max(axis=1), chances, atol=1e-5)
    np.testing.assert_equal(tempered(sure, chances).argsort(axis=1), sure.argsort(axis=1))


def test_the_temperature_brings_mean_confidence_to_the_estimate():
    logits = np.random.default_rng(0).normal(0, 8, (200, CLASSES))
    temperature = temperature_for(softmax(logits, axis=1), 0.7)
    assert softmax(logits / temperature, axis=1).max(axis=1).mean() == pytest.approx(0.7)
    assert np.isfinite([temperature_for(np.eye(3), reach) for reach in (0, 1)]).all()
