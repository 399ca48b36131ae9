"""The label-free scores, against skada and against their definitions written out."""

import tracemalloc
from pathlib import Path

import keras
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import softmax
from scipy.stats import entropy as shannon
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_mutual_info_score, mutual_info_score
from sklearn.model_selection import train_test_split

import keras_vda as vda
from keras_vda import selection
from keras_vda.data.feeding.rows import ArrayTable
from keras_vda.selection import SCORES, LabelFreeScores, certainty
from keras_vda.selection.evidence import Evidence, Observation
from tests.samples import assert_same_weights, blob_pairs, blobs, mlp, small_method

once = pytest.mark.once
PROBABILITIES = softmax(3 * np.random.default_rng(0).normal(size=(50, 4)), axis=1)


@pytest.fixture(scope="module")
def fitted():
    """A skada estimator, its data, and the classifier inside it."""
    from skada import make_da_pipeline

    (x, y), (target, _) = blobs(300), blobs(100, seed=1, shift=0.7)
    x, target = x.astype(float), target.astype(float)
    data = (np.r_[x, target], np.r_[y, np.full(100, -1)])
    domains = np.r_[np.ones(300, int), np.full(100, -2)]
    pipeline = make_da_pipeline(LogisticRegression()).fit(*data, sample_domain=domains)

    def score(scorer):
        return scorer(pipeline, *data, sample_domain=domains)

    return score, x, y, target, LogisticRegression().fit(x, y).predict_proba


@once
def test_entropy_and_snd_match_skada(fitted, monkeypatch):
    from skada import metrics

    score, _, _, target, predict = fitted
    monkeypatch.setattr(certainty, "BLOCK_ELEMENTS", 700)  # so that rows come in blocks
    found = [selection.entropy(predict(target)), selection.snd(predict(target))]
    entropy = score(metrics.PredictionEntropyScorer(reduction="sum")) / len(target)
    expected = [entropy, score(metrics.SoftNeighborhoodDensity())]
    assert found == pytest.approx(expected, abs=1e-6)


@once
def test_dev_matches_skada(fitted):
    from skada.metrics import DeepEmbeddedValidation

    score, x, y, target, predict = fitted
    # skada's default loss is a row, which it would broadcast against its column of weights.
    scorer = DeepEmbeddedValidation(
        loss_func=lambda labels, p: (p.argmax(1) != labels)[:, None], random_state=0
    )
    train, held_out, _, labels = train_test_split(x, y, test_size=0.33, random_state=0)
    weights = selection.importance_weights(train, target, held_out)
    assert selection.dev(predict(held_out), labels, weights) == pytest.approx(score(scorer))
    assert score(scorer) < -0.01


@once
def test_mixval_matches_skada_given_the_same_pairs(fitted):
    from skada.metrics import MixValScorer

    score, _, _, target, predict = fitted
    classes = predict(target).argmax(1)
    order = np.argsort(classes, kind="stable")
    sorted_partners = np.empty(100, int)
    sorted_partners[order] = order[::-1]
    expected = []
    for kind, partners in (("inter", np.arange(100)[::-1]), ("intra", sorted_partners)):

        class Pairing(np.random.RandomState):
            def permutation(self, _, partners=partners):
                return partners

        scorer = MixValScorer(ice_type=kind, random_state=Pairing(), scoring=accuracy_of)
        expected.append(score(scorer))
    assert selection.mixval(predict, target, predict(target)) == pytest.approx(np.mean(expected))
    assert expected[0] < expected[1]


def accuracy_of(estimator, x, y, sample_domain=None):
    return (estimator.predict(x, sample_domain=sample_domain) == y).mean()


def kappa(predicted, features):
    distances = cdist(features, features, "cosine") + np.diag(np.full(50, np.inf))
    observed = np.mean(
        [predicted[np.argsort(row)[:6]] == y for row, y in zip(distances, predicted, strict=True)]
    )
    chance = np.mean([a == b for a in predicted for b in predicted])
    return (observed - chance) / (1 - chance)


@once
@pytest.mark.parametrize(
    "weights", [np.full(12, 1e-4), np.r_[1e-3, 1e-3, np.geomspace(0.1, 9, 10)]]
)
def test_dev_does_not_lose_the_errors_of_a_few_rows(weights):
    p, labels = np.eye(2)[[1, 1] + [0] * 10], np.zeros(12, int)
    assert selection.dev(p, labels, weights) == pytest.approx(-2 / 12)


@once
def test_the_other_scores_match_their_definitions(monkeypatch):
    monkeypatch.setattr(certainty, "BLOCK_ELEMENTS", 28)
    p, labels, weights = PROBABILITIES, np.arange(50) % 4, np.linspace(0.1, 9, 50)
    wrong = p.argmax(1) != labels
    assert selection.bnm(p) == pytest.approx(np.linalg.norm(p, "nuc") / np.sqrt(50 * 4))
    assert selection.information_maximization(p) == pytest.approx(
        shannon(p.mean(0)) - shannon(p, axis=1).mean()
    )
    assert selection.source_accuracy(p, labels) == pytest.approx(1 - wrong.mean())
    shifted = weights / 9 + 1 - (weights / 9).mean()
    assert selection.devn(p, labels, weights) == pytest.approx(-(shifted * wrong).mean())
    assert selection.dev(p, labels, np.full(50, 0.5)) == pytest.approx(-0.5 * wrong.mean())

    features = 50 * np.eye(4)[labels] + np.random.default_rng(0).normal(size=(50, 4))
    predicted = np.where(np.arange(50) < 12, 0, labels)
    p = np.eye(4)[predicted]
    assert selection.class_ami(p, features) == pytest.approx(
        adjusted_mutual_info_score(labels, predicted)
    )
    entropies = [shannon(np.bincount(each)) for each in (labels, predicted)]
    assert selection.neighbor_agreement(p, features) == pytest.approx(kappa(predicted, features))
    assert selection.v_measure(p, features) == pytest.approx(
        2 * mutual_info_score(labels, predicted) / sum(entropies)
    )


@once
@pytest.mark.parametrize("kind", ["one class", "two of nine classes", "not finite"])
def test_a_collapsed_or_non_finite_model_never_wins(kind):
    labels = np.arange(90) % 9
    rows = np.eye(9, dtype="float32")[labels]
    poor = softmax(rows + np.random.default_rng(0).normal(size=rows.shape), axis=1)
    bad = {
        "one class": np.eye(9)[0 * labels],
        "two of nine classes": np.eye(9)[labels % 2],
        "not finite": np.where(np.arange(90)[:, None] == 7, np.nan, rows),
    }[kind]

    def scores(p):
        table = ArrayTable(np.arange(90.0)[:, None], labels)

        def observe(batch):
            chosen = p[batch[:, 0].astype(int)]
            return Observation(chosen, chosen)

        even = np.full(9, 1 / 9)
        known = table, table, even, 128, labels
        return Evidence(observe, table, lambda: labels[:, None], *known).scores()

    assert list(scores(poor)) == list(SCORES) and np.isfinite(list(scores(poor).values())).all()
    assert set(scores(bad).values()) == {-np.inf}
    if kind != "two of nine classes":
        assert selection.ensv([bad, bad, poor]) == [-np.inf, -np.inf, 1.0]


@once
def test_snd_never_holds_all_pairs():
    rows = np.random.default_rng(0).dirichlet(np.ones(3), 8000).astype("float32")
    tracemalloc.start()
    selection.snd(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8000**2 * 4 / 2


@pytest.mark.parametrize("name", ["mcc", pytest.param("fixbi", marks=once)])
def test_keras_callbacks_monitor_the_scores(name, tmp_path):
    network, pairs = mlp(), blob_pairs()
    model, twin = small_method(name, network), small_method(name, keras.models.clone_model(network))
    for each in twin.networks:
        each.set_weights(network.get_weights())
    with pytest.raises(vda.InputError, match="auto_agreement is for"):
        LabelFreeScores(pairs, "auto_agreement")
    scores = LabelFreeScores(
        pairs, SCORES.keys() - {"auto_agreement"}, source_val=blobs(30, seed=3)
    )
    file = tmp_path / "best.keras"
    save = keras.callbacks.ModelCheckpoint(file, "mixval", save_best_only=True, mode="max")
    stop = keras.callbacks.EarlyStopping("class_ami", min_delta=9, patience=3, mode="max")
    for each in (model, twin):
        each.compile(keras.optimizers.Adam(0.03))
    history = model.fit(pairs, epochs=9, callbacks=[scores, save, stop], verbose=0).history
    twin.fit(pairs, epochs=4, verbose=0)

    assert len(history["loss"]) == 4
    assert_same_weights(model, twin)  # scoring disturbs nothing
    on_target = model.predict(blobs(48, seed=1, shift=0.5)[0], verbose=0)
    assert history["entropy"][-1] == pytest.approx(selection.entropy(on_target), abs=1e-5)
    accuracy = model.evaluate(*blobs(30, seed=3), verbose=0)[1]
    assert history["source_accuracy"][-1] == pytest.approx(accuracy)
    assert scores.measure(keras.saving.load_model(file))["mixval"] == max(history["mixval"])


@once
def test_the_callback_reads_files_and_streams(studio):
    import tensorflow as tf

    network = vda.Classifier(keras.saving.load_model(studio["backbone"]), 3, 16)
    files = vda.pair(studio["source"], studio["target"], image_size=16, view="mild-crop")
    plain = vda.pair(studio["source"], studio["target"], 18, image_size=16, shuffle=False)
    inputs, labels = plain.at_step(0)
    model = vda.MCC(network)
    model.compile()
    model.fit(files, steps_per_epoch=20, verbose=0)
    source, target = (
        (inputs["source"], labels),
        tf.data.Dataset.from_tensor_slices(inputs["target"]),
    )
    names = ["entropy", "source_accuracy"]
    expected = LabelFreeScores(files, names, studio["source"]).measure(model)
    assert np.isfinite(list(expected.values())).all()
    found = LabelFreeScores(vda.pair(source, target), names, source).measure(model)
    assert found == pytest.approx(expected, abs=1e-5)
    with pytest.raises(vda.InputError, match="dev needs `source_val`"):
        LabelFreeScores(files, "DEV")
    with pytest.raises(vda.InputError, match="Did you mean 'class_ami'"):
        LabelFreeScores(files, "clas_ami")


@once
def test_the_callback_scores_files_unaugmented_in_a_pool_with_arrays(studio):
    arrays = np.zeros((2, 16, 16, 3), "float32")
    augmented, plain = (
        LabelFreeScores(
            vda.pair(studio["source"], [studio["target"], arrays], image_size=16, view=view)
        )
        for view in ("mild-crop", "square")
    )
    np.testing.assert_array_equal(augmented.target.inputs, plain.target.inputs)


@once
def test_source_val_takes_several_folders(studio):
    pairs = vda.pair(studio["source"], studio["target"], image_size=16)
    one = LabelFreeScores(pairs, "source_accuracy", studio["source"]).held_out
    two = LabelFreeScores(pairs, "source_accuracy", [studio["source"]] * 2).held_out
    assert two.labels.tolist() == one.labels.tolist() * 2


@once
def test_source_val_refuses_files_that_it_cannot_score(studio):
    pairs = vda.pair(studio["source"], studio["target"], image_size=16)
    class_folder = Path(studio["source"], pairs.class_names[0])
    with pytest.raises(vda.InputError, match="has no labels"):
        LabelFreeScores(pairs, "source_accuracy", class_folder)
    with pytest.raises(vda.InputError, match="only if the source is read from files"):
        LabelFreeScores(blob_pairs(), "source_accuracy", studio["source"])
