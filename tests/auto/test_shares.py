"""The estimate of the class shares, and what reads it, on generated features."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import balanced_accuracy_score

from keras_vda.auto.decision import decide
from keras_vda.auto.explanation import explanation
from keras_vda.auto.few_labels import Given
from keras_vda.auto.labelling import Labeller
from keras_vda.auto.problem import Problem
from keras_vda.auto.shares import Posterior, rare_class_bias
from tests.auto.features import CALIBRATION, CLASSES, DIRECTIONS, WIDTH, accuracy, draw, shifted

pytestmark = pytest.mark.once

NAN = np.nan


def blurred_pair(counts, seed=0):
    """Two classes that overlap so far that only the shares could say where to divide them."""
    rng = np.random.default_rng(seed)
    (source, labels), (target, truth) = draw([200, 200], rng, 0.3), draw(counts, rng, 0.3)
    across = DIRECTIONS[0] - DIRECTIONS[1]
    middle = (DIRECTIONS[0] + DIRECTIONS[1]) / 2
    target += 0.5 * (middle - DIRECTIONS[truth])  # the shift halves the difference
    target += across + 4 * DIRECTIONS[-1]
    return Problem.of(source, labels, target, [WIDTH]), truth


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("common", range(3))
def test_the_commonest_class_is_kept_whichever_way_the_target_has_moved(common, seed):
    counts = np.where(np.arange(CLASSES) == common, 100, 4)
    problem, truth = shifted(counts, seed, noise=0.15, offset=0.9)
    decision = decide(problem, CALIBRATION, closed_set=False)
    assert accuracy(decision.labels, truth) > 0.97 and decision.present(CLASSES).all()
    low, high = decision.share_intervals
    assert (low <= counts / 120).all() and (counts / 120 <= high).all()
    assert f"commonest class seems to be {'abcdef'[common]}" in explanation(decision, "abcdef")


@pytest.mark.parametrize("seed", range(3))
def test_absent_classes_claim_nothing_where_only_the_shares_have_changed(seed):
    problem, truth = shifted([60, 0, 35, 0, 0, 12], seed, noise=0.2, offset=0)
    decision = decide(problem, CALIBRATION, closed_set=True)
    assert accuracy(decision.labels, truth) >= (decision.candidates["probe"] == truth).mean()
    assert decision.shares[[1, 3, 4]].sum() < 0.03


def test_the_prior_may_not_buy_accuracy_with_the_rare_class():
    rng, shares = np.random.default_rng(0), np.array([0.9, 0.1])
    truth = rng.choice(2, 20_000, p=shares)
    likelihoods = np.outer(rng.normal(2 * truth - 1), [-1, 1])
    best = likelihoods + np.log(shares)  # by accuracy
    posterior = Posterior(shares[None], np.ones(1), softmax(best, axis=1)[None])

    def balanced(logits):
        return balanced_accuracy_score(truth, logits.argmax(axis=1))

    kept = best + rare_class_bias(best, likelihoods, posterior)
    assert balanced(best) + 0.1 < balanced(likelihoods) < balanced(kept) + 0.035
    assert accuracy(kept, truth) > accuracy(likelihoods, truth) + 0.03
    # Nothing is given up where adapting has lost nothing.
    assert not rare_class_bias(best, likelihoods + np.array([8, 0]), posterior).any()
    # Nor does the accuracy fall below the unadapted model's, if the logits cannot match it.
    noisy = best + rng.normal(0, 1.2, best.shape)
    kept = noisy + rare_class_bias(noisy, likelihoods, posterior)
    assert balanced(noisy) + 0.03 < balanced(kept) < balanced(likelihoods) - 0.03
    assert accuracy(kept, truth) >= accuracy(likelihoods, truth) - 0.005


def test_the_image_text_model_tells_a_shift_of_the_other_backbone_from_a_common_class():
    def weight_of_even(first_counts, last_counts, offset):
        rng, sides = np.random.default_rng(0), []
        for counts in ([200, 200], [200, 200], first_counts, last_counts):
            sides.append(draw(counts, rng, 0.5)[0])
        sides[2] += offset * (DIRECTIONS[0] - DIRECTIONS[1])
        labels = np.repeat([0, 1], 200)
        problem = Problem.of(np.hstack(sides[:2]), labels, np.hstack(sides[2:]), [WIDTH] * 2)
        problem = problem._replace(names=np.zeros_like(problem.centers))
        posterior = Labeller(problem).closed.posterior
        return posterior.weights[posterior.shares[:, 0] == 0.5].sum()

    # The sum of the logits has moved towards the first class by as much in both.
    assert weight_of_even([100, 100], [100, 100], 0.8) > 0.5
    assert weight_of_even([180, 20], [180, 20], 0) < 0.1


@pytest.mark.parametrize("counts", [[150, 50], [190, 10]])
def test_where_two_readings_fit_it_stays_near_the_unadapted_model_and_says_so(counts):
    problem, truth = blurred_pair(counts)
    decision = decide(problem, CALIBRATION, closed_set=True)
    unadapted = (decision.candidates["probe"] == truth).mean()
    assert accuracy(decision.labels, truth) > unadapted - 0.1 and decision.least_gain <= 0
    assert "cannot tell the target's class shares" in explanation(decision, "ab")
    (low, high) = decision.share_intervals[:, 0]
    assert low < 0.65 and high > 0.9


@pytest.mark.parametrize(("counts", "stated"), [([100, 100], [0.5, 0.5]), ([20, 180], [NAN, 0.9])])
def test_stated_shares_settle_it(counts, stated):
    problem, truth = blurred_pair(counts)
    decision = decide(problem._replace(stated_shares=np.array(stated)), CALIBRATION, True)
    assert not decision.is_cautious and decision.shares[0] == pytest.approx(
        counts[0] / 200, abs=0.1
    )
    assert accuracy(decision.labels, truth) > (decision.candidates["probe"] == truth).mean() + 0.15


@pytest.mark.parametrize("stated", [0.55, 1.0])
def test_a_rough_share_does_not_override_what_is_plain(stated):
    problem, truth = shifted([4, 100, 4, 4, 4, 4])
    shares = np.array([NAN, stated, NAN, NAN, NAN, NAN])
    decision = decide(problem._replace(stated_shares=shares), CALIBRATION, True)
    assert accuracy(decision.labels, truth) > 0.95


def test_shares_that_contradict_its_own_reading_are_questioned():
    problem, _ = shifted([4, 100, 4, 4, 4, 4])

    def told(place):
        shares = np.where(np.arange(CLASSES) == place, 0.83, NAN)
        return explanation(
            decide(problem._replace(stated_shares=shares), CALIBRATION, True), "abcdef"
        )

    assert "% of the target for b" in told(2) and "check them" not in told(1)


def test_self_training_is_not_held_back_where_the_shares_are_plain():
    rng = np.random.default_rng(0)
    (source, labels), (target, truth) = (
        draw([40] * CLASSES, rng, 0.1),
        draw([40] * CLASSES, rng, 0.2),
    )
    # The classes fade in the source's directions, and stand apart in new ones.
    target += rng.normal(0, 0.2, (CLASSES, WIDTH))[truth] - 0.4 * DIRECTIONS[truth]
    decision = decide(Problem.of(source, labels, target, [WIDTH]), CALIBRATION, True)
    assert not decision.is_cautious
    assert accuracy(decision.labels, truth) > (decision.candidates["probe"] == truth).mean() + 0.1


def test_a_class_that_adapting_has_emptied_is_named():
    decision = decide(shifted([20] * 6, offset=1.6)[0], CALIBRATION, True)
    assert "taken for a, and now 17 % is" in explanation(decision, "abcdef")
    doubtful = explanation(decision._replace(estimate=0.3), "abcdef")
    assert "taken for a, and now 17 % is" in doubtful
    assert "taken for" not in explanation(
        decide(shifted([20] * 6, offset=0)[0], CALIBRATION, True), "abcdef"
    )


def test_a_few_labels_settle_it():
    problem, truth = blurred_pair([20, 180])
    rows = np.random.default_rng(0).permutation(200)[:20]
    decision = decide(problem, CALIBRATION, True, Given(rows, truth[rows], 2))
    assert accuracy(decision.labels, truth) > 0.8


def test_labels_that_were_chosen_are_not_counted_as_a_sample():
    problem, truth = shifted([4, 150, 4, 4, 4, 4], noise=0.2)
    rows = np.r_[np.flatnonzero(truth != 1), 4, 5]
    decision = decide(problem, CALIBRATION, True, Given(rows, truth[rows], CLASSES))
    assert decision.shares[1] == pytest.approx(150 / 170, abs=0.03)


def test_cross_validation_never_shows_a_label_to_the_model_that_it_judges():
    given, seen = Given(np.arange(0, 50, 2), np.arange(25) % 3, 3), []

    def recalled(others):
        seen.append(len(others.rows))
        logits = np.tile([0.0, 0, 0, 1], (50, 1))
        logits[others.rows, others.labels] = 2
        return logits

    assert (given.cross_validated(recalled) == 3).all() and min(seen) == 22


def test_a_model_that_the_labels_show_to_be_worse_is_not_shipped(monkeypatch):
    problem, truth = shifted([20] * 6, offset=0.1)
    monkeypatch.setattr("keras_vda.auto.few_labels.self_train", lambda logits, *_, **__: -logits)
    rows = np.arange(0, 120, 10)
    decision = decide(problem, CALIBRATION, True, Given(rows, truth[rows], CLASSES))
    assert decision.is_unadapted and accuracy(decision.labels, truth) == 1


def test_images_that_have_lost_their_classes_are_not_taken_for_a_target_of_one():
    problem, _ = shifted([60], offset=0.3)
    rng = np.random.default_rng(0)
    source, labels = draw([20] * CLASSES, rng)
    blank = DIRECTIONS[-1] + 0.3 * DIRECTIONS[0] + rng.normal(0, 0.02, (60, WIDTH))
    real, ruined = (
        decide(each, CALIBRATION, True)
        for each in (problem, Problem.of(source, labels, blank, [WIDTH]))
    )
    assert ruined.estimate < 0.5 < real.estimate and ruined.least_gain <= 0
