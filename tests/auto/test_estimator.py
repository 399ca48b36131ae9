"""`vda.AutoClassifier`, by scikit-learn's conventions and on generated domains."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import keras_vda as vda
from keras_vda.auto.classifier import softmax_regression
from keras_vda.auto.embeddings import are_embeddings
from tests.auto.features import DIRECTIONS, draw

pytestmark = pytest.mark.once

KINDS = pytest.mark.parametrize("features", ["table", "embeddings"])
NAMES = np.array(list("abcdefgh"), object)


def domains(counts=(30,) * 6, seed=0, offset=1.6):
    """All rows, their labels with -1 for the target's, and the target's rows and true classes."""
    rng = np.random.default_rng(seed)
    (source, labels), (target, truth) = draw([40] * 6, rng), draw(counts, rng)
    target += offset * (DIRECTIONS[0] + DIRECTIONS[-1])
    return np.r_[source, target], np.r_[labels, np.full(len(truth), -1)], target, truth


def named(labels):
    return np.where(labels < 0, -1, NAMES[labels])


@parametrize_with_checks(
    [vda.AutoClassifier()],
    # scikit-learn spares its own semi-supervised classifiers this one, by their names.
    expected_failed_checks=lambda _: {"check_classifiers_classes": "-1 is no class"},
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@KINDS
def test_it_mends_an_offset(features):
    X, y, target, truth = domains()
    assert LogisticRegression().fit(X[y >= 0], y[y >= 0]).score(target, truth) < 0.6
    model = vda.AutoClassifier(features=features).fit(X, y)
    unseen = domains(seed=1)[2]
    assert model.score(target, truth) > 0.97 < model.score(unseen, truth)
    np.testing.assert_array_equal(model.transduction_, np.r_[y[y >= 0], model.predict(target)])
    np.testing.assert_allclose(model.class_shares_, 1 / 6, atol=0.02)
    assert model.estimated_accuracy_ is None and "cannot estimate" in model.explanation_
    assert model.verdict_ == "unknown" and "--" not in model.explanation_


@pytest.mark.parametrize("common", range(3))
def test_a_table_that_is_mostly_one_class_is_not_taken_for_a_moved_one(common):
    X, y, target, truth = domains(np.where(np.arange(6) == common, 150, 0), offset=0)
    assert vda.AutoClassifier().fit(X, y).score(target, truth) == 1


def test_a_column_that_has_drifted_far_does_not_decide_alone():
    rng, labels = np.random.default_rng(0), np.arange(400) % 2
    source, target = (2.0 * labels[:, None] + rng.normal(size=(400, 6)) for _ in range(2))
    target[:, 0] = rng.normal(30, 30, 400)
    model = vda.AutoClassifier().fit(np.r_[source, target], np.r_[labels, -np.ones(400, int)])
    assert LogisticRegression().fit(source, labels).score(target, labels) < 0.7
    assert model.score(target, labels) > 0.9


def test_only_wide_continuous_and_correlated_columns_are_embeddings():
    rng = np.random.default_rng(0)
    wide = rng.normal(size=(300, 20)) @ rng.normal(size=(20, 384)) + rng.normal(size=(300, 384))
    assert are_embeddings(wide) and are_embeddings(StandardScaler().fit_transform(wide))
    for rows in (wide[:, :128], wide > 0, rng.normal(size=(300, 384)), wide[:2]):
        assert not are_embeddings(rows.astype(float))


@KINDS
def test_every_way_to_mark_the_target_gives_the_same(features):
    X, y, target, truth = domains()
    model, frame = vda.AutoClassifier(features=features), pd.DataFrame(X).add_prefix("x")
    expected = model.fit(X, y).predict_proba(target)
    domain, wrong = np.where(y < 0, -2, 1), np.r_[y[y >= 0], truth[::-1]]
    for rows, labels, options in [
        (X, y.astype(float), {}),
        (X, wrong, {"sample_domain": domain}),
        (X, named(y).tolist(), {}),
        (frame, pd.Series(named(y)), {}),
    ]:
        found = model.fit(rows, labels, **options).predict_proba(rows[y < 0])
        np.testing.assert_allclose(found, expected, atol=1e-4)
    assert pickle.loads(pickle.dumps(model)).predict(frame[y < 0]).tolist() == [*NAMES[truth]]
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame.iloc[:, ::-1])


def test_it_works_in_scikit_learns_pipeline_and_in_skadas():
    skada = pytest.importorskip("skada")
    X, y, target, truth = domains()
    assert make_pipeline(StandardScaler(), vda.AutoClassifier()).fit(X, y).score(target, truth) == 1
    domain = np.where(y < 0, -2, 1)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = skada.make_da_pipeline(StandardScaler(), vda.AutoClassifier())
        pipeline.fit(X, y, sample_domain=domain)
        assert (pipeline.predict(target, sample_domain=domain[y < 0]) == truth).all()
        assert pipeline.score(target, truth, sample_domain=domain[y < 0]) == 1


def test_foreign_embeddings_are_unknown_unless_the_set_is_closed():
    X, y, target, truth = domains([20] * 6 + [25, 15], offset=0.6)
    model = vda.AutoClassifier(features="embeddings")
    assert model.fit(X, y).score(target, np.where(truth > 5, -1, truth)) > 0.95
    assert model.fit(X, named(y)).classes_.tolist() == [*"abcdef", "(unknown)"]
    assert model.set_params(closed_set=True).fit(X, y).classes_.tolist() == [*range(6)]


def test_stated_shares_move_a_tables_answers():
    rng, labels, truth = np.random.default_rng(0), np.arange(400) % 2, np.arange(400) < 380
    X = np.r_[labels, truth][:, None] + rng.normal(size=(800, 2))
    y = named(np.r_[labels, -np.ones(400, int)])
    plain, told = (vda.AutoClassifier(target_shares=s).fit(X, y) for s in (None, {"b": 0.9}))
    assert (
        plain.score(X[400:], NAMES[truth * 1]) < 0.8 < 0.93 < told.score(X[400:], NAMES[truth * 1])
    )


@KINDS
def test_chosen_labels_teach_a_class_that_reaches_the_next_target(features):
    X, y, target, truth = domains([30] * 7, offset=0.3)
    model = vda.AutoClassifier(features=features).fit(X, named(y))
    rows = model.choose_for_labelling(target, 28)
    assert len(set(rows)) == 28 and 6 in truth[rows]
    model.fit(X, named(y), target_labels=dict(zip(240 + rows, NAMES[truth[rows]], strict=True)))
    assert model.score(target, NAMES[truth]) > 0.9 and "cross-validation" in model.explanation_

    before, later = pickle.dumps(model), domains([30] * 7, seed=1, offset=0.4)[2]
    assert model.adapt(later).score(later, NAMES[truth]) > 0.9 and pickle.dumps(model) == before


@KINDS
def test_it_adapts_without_the_source_and_keeps_no_row_of_it(features):
    X, y, _, _ = domains(offset=0)
    model, (_, _, target, truth) = vda.AutoClassifier(features=features).fit(X, y), domains()
    assert model.score(target, truth) < 0.7 < 0.97 < model.adapt(target).score(target, truth)
    assert not any(X[0].astype(kind).tobytes() in pickle.dumps(model) for kind in "fd")


def test_given_labels_are_matched_as_a_spreadsheets_are():
    y, given = ["new", "worn"] * 2 + [-1] * 2, pd.Series({4: "Worn "})
    model = vda.AutoClassifier().fit(np.eye(6, 2), y, target_labels=given)
    assert model.classes_.tolist() == ["new", "worn"] and model.transduction_[4] == "worn"


def test_without_a_target_it_is_a_logistic_regression():
    X, y, target, _ = domains()
    model = vda.AutoClassifier().fit(X[y >= 0], y[y >= 0])
    plain = make_pipeline(StandardScaler(), LogisticRegression()).fit(X[y >= 0], y[y >= 0])
    np.testing.assert_allclose(*(m.predict_proba(target) for m in (model, plain)), atol=1e-6)
    assert model.verdict_ == "not adapted"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": np.full((6, 2), np.nan)}, "contains NaN"),
        ({"y": [-1] * 6}, "Every row is the target's"),
        ({"y": [1, 1, 1, 1, -1, -1]}, "only one class, 1"),
        ({"y": ["a", "b", "a", "b", None, None]}, "no label"),
        ({"sample_domain": ["lab"] * 6}, "negative for a target"),
        ({"target_labels": {0: 1}}, "not the target's: 0"),
        ({"target_labels": {4: "a"}}, "'a', but the classes are 0, 1"),
        ({"target_labels": {4: None}}, "no label for the rows 4"),
        ({"target_shares": {2: 0.5}}, "^target_shares names '2'"),
        ({"y": ["new", "worn"] * 2 + [-1] * 2, "target_labels": {4: "wornn"}}, "Correct it"),
        ({"y": ["new", "worn"] * 2 + [""] * 2}, "no label"),
        ({"y": ["new", "worn"] * 2 + [-1] * 2, "sample_domain": [0] * 4 + [1] * 2}, "for none"),
        ({"features": "text"}, "table, embeddings"),
    ],
)
def test_mistakes_are_named(change, message):
    given = {"X": np.eye(6, 2), "y": [0, 1, 0, 1, -1, -1]} | change
    options = {key: given.pop(key) for key in ("target_shares", "features") if key in given}
    with pytest.raises(ValueError, match=message):
        vda.AutoClassifier(**options).fit(**given)


def test_softmax_regression_is_scikit_learns_on_repeated_rows():
    rng = np.random.default_rng(0)
    rows, labels = rng.normal(size=(40, 4)), rng.dirichlet([1, 1, 1], 40)
    found = softmax_regression(rows, labels, np.full(40, 1 / 40), 0.05)
    reference = LogisticRegression(C=1 / 0.05 / 40, tol=1e-8, fit_intercept=False)
    reference.fit(
        np.repeat(np.c_[rows, np.ones(40)], 3, axis=0), np.tile([0, 1, 2], 40), labels.ravel()
    )
    np.testing.assert_allclose(np.vstack(found), reference.coef_.T, atol=1e-3)


@pytest.mark.parametrize("counts", [[6] * 6 + [2, 2], [1] + [0] * 5 + [9], [6] * 6])
def test_a_small_new_target_keeps_what_the_old_model_rejects(counts):
    rows, labels, _, _ = domains([30] * 8, offset=0.6)
    old = vda.AutoClassifier(features="embeddings").fit(rows, labels)
    _, _, target, truth = domains(counts, seed=1, offset=0.6)
    new = old.adapt(target)
    assert (new.predict(target) == np.where(truth < 6, truth, -1)).all()
    assert "cannot tell" in new.explanation_ and (-1 in new.classes_) == (truth > 5).any()
