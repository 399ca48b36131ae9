"""Each kind of input trains and predicts as plain float32 arrays of the same values do."""

import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers
from scipy import sparse

import keras_vda as vda
from keras_vda.methods import METHODS
from tests.data.test_pairing import KINDS, Batches, numbered
from tests.samples import assert_same_weights, blobs, small_method

once, slow = pytest.mark.once, pytest.mark.slow
X, Y = (blobs(16)[0] > 0.5).astype("float32"), blobs(16)[1]
COLUMNS = list("abcde")


def fitted(name, network, source, target, loss=None, **options):
    keras.utils.set_random_seed(0)
    # FixBi's default depends on whether the rows are images.
    model = small_method(name, network(), **{"predict_with": "ensemble"} if name == "fixbi" else {})
    model.compile(keras.optimizers.SGD(0.1), loss)
    model.fit(vda.pair(source, target, 8, seed=0, shuffle=False), verbose=0, **options)
    return model


def mlp():
    return keras.Sequential([keras.Input((5,)), layers.Dense(8, "tanh"), layers.Dense(3)])


def frame(x):
    return pd.DataFrame(x, columns=COLUMNS).astype({"a": bool, "b": "Int64"})


def tensor(x):
    return pytest.importorskip("torch").tensor(x, requires_grad=True)


def joined(names="ba"):
    first, second = (
        keras.Input((4,), name=names[0]),
        keras.Input((1,), dtype="int32", name=names[1]),
    )
    both = layers.Concatenate()([first, keras.ops.cast(second, "float32")])
    hidden = layers.Dense(8, "tanh")(both)
    return keras.Model([first, second], layers.Dense(3)(hidden))


def grey(channels=1):
    start = [keras.Input((5, 1, channels)), layers.Lambda(lambda x: x[:, :, 0, 0])]
    return keras.Sequential([*start, *mlp().layers])


# The network, and what makes its input from the plain array.
FORMS = {
    "list of inputs": (joined, lambda x: [x[:, :4], x[:, 4]]),
    "tuple of inputs": (joined, lambda x: (x[:, :4], x[:, 4:])),
    "dict of inputs": (joined, lambda x: {"a": x[:, 4].tolist(), "b": x[:, :4]}),
    "grey": (grey, lambda x: x[:, :, None]),
    "grey for RGB": (lambda: grey(3), lambda x: x[:, :, None]),
    "data frame": (mlp, frame),
    "sparse": (mlp, sparse.coo_matrix),
    "torch": (mlp, tensor),
    "nested lists": (mlp, np.ndarray.tolist),
    "list of samples": (mlp, list),
    **{kind: (mlp, lambda x, kind=kind: x.astype(kind)) for kind in ("bool", "int64", "float64")},
}
EVERYWHERE = ("list of inputs",)


@pytest.mark.parametrize(
    ("name", "form"),
    [
        pytest.param(
            name, form, marks=slow if name != "afn" else () if form in EVERYWHERE else once
        )
        for name in METHODS
        for form in FORMS
    ],
)
def test_every_form_of_the_same_values_gives_the_same_model(name, form):
    network, make = FORMS[form]
    if name == "fixbi" and network is joined:
        with pytest.raises(vda.InputError, match="continuous"):
            vda.FixBi(network())
        return
    plain = fitted(name, mlp, (X, Y), 1 - X)
    model = fitted(name, network, (make(X), Y), make(1 - X), validation_data=(make(X), Y))
    assert_same_weights(model, plain, atol=1e-5)
    found = model.predict(make(X), verbose=0)
    np.testing.assert_allclose(found, plain.predict_on_batch(X), atol=1e-5)
    assert model.history.history["val_accuracy"] == [(found.argmax(1) == Y).mean()]


@once
@pytest.mark.parametrize("labels", [np.eye(3)[Y], Y[:, None], Y * 1.0, pd.get_dummies(Y), list(Y)])
def test_every_form_of_labels_gives_the_same_model(labels):
    assert_same_weights(*(fitted("mstn", mlp, (X, y), X) for y in (labels, Y)), atol=1e-6)


def embedding(start):
    stack = [layers.Embedding(9, 4), layers.GlobalAveragePooling1D(), layers.Dense(3)]
    return keras.Sequential([*start, *stack])


@once
@pytest.mark.parametrize("start", [[], [keras.Input((5,))]])
def test_fixbi_blends_no_tokens_that_are_declared_as_floats(start):
    with pytest.raises(vda.InputError, match="continuous"):
        fitted("fixbi", lambda: embedding(start), (X, Y), X)


def test_text_trains_on_tensorflow_and_is_refused_elsewhere():
    words = np.array(["red", "green", "blue"])
    if keras.backend.backend() != "tensorflow":
        with pytest.raises(vda.InputError, match="TextVectorization"):
            fitted("mcc", mlp, (words[Y], Y), words[Y])
        return
    encode = layers.TextVectorization(vocabulary=list(words), output_sequence_length=1)
    start = [keras.Input((), dtype="string"), encode]
    model = fitted("afn", lambda: embedding(start), (words[Y], Y), words[Y].tolist())
    ids = fitted("afn", lambda: embedding([]), (Y[:, None] + 2, Y), Y[:, None] + 2)
    found = model.predict(words, verbose=0)
    np.testing.assert_allclose(found, ids.predict_on_batch(np.c_[2:5]), atol=1e-6)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=once if name in ("fixbi", "mstn", "pada") else slow)
        for name in METHODS
    ],
)
def test_labels_of_weight_zero_count_for_nothing(name):
    weights, options = np.arange(16) % 2, {"refresh_steps": 1} if name == "pada" else {}
    models = []
    for labels in (Y, np.where(weights, Y, 0)):
        keras.utils.set_random_seed(0)
        models.append(small_method(name, **options))
        models[-1].compile(keras.optimizers.SGD(0.1))
        models[-1].fit(vda.pair((X, labels, weights), 1 - X, 8, seed=0), verbose=0)
    assert_same_weights(*models, atol=1e-6)


@once
def test_class_weights_multiply_sample_weights():
    weights = np.linspace(0, 2, 16)
    both = fitted("mcc", mlp, (X, Y, weights), X, class_weight={0: 3})
    assert_same_weights(both, fitted("mcc", mlp, (X, Y, weights * np.where(Y, 1, 3)), X), 1e-6)


@once
@pytest.mark.parametrize("kind", KINDS)
def test_weights_stay_with_their_rows_and_are_one_elsewhere(kind):
    x, y = numbered(6)
    pairs = vda.pair([KINDS[kind](x, y, x[:, 0] / 10), numbered(6, 10)], x, 2)
    for inputs, _, weights in pairs:
        ids = inputs["source"][:, 0]
        np.testing.assert_allclose(weights, np.minimum(ids / 10, 1))


@once
def test_columns_are_matched_by_name_for_the_life_of_a_model(tmp_path):
    mixed = frame(X)[list("edacb")]
    model = fitted("mcc", mlp, (frame(X), Y), mixed.assign(note="x"), validation_data=(mixed, Y))
    plain = fitted("mcc", mlp, (X, Y), X, validation_data=(X, Y))
    assert model.history.history == plain.history.history
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    loaded.fit(vda.pair((mixed, Y), mixed, seed=0), verbose=0)
    plain.fit(vda.pair((X, Y), X, seed=0), verbose=0)
    np.testing.assert_allclose(loaded.predict(mixed, verbose=0), plain.predict_on_batch(X), 1e-5)


def named(order, one_hot=False):
    """The blobs of these classes, numbered in this order."""
    kept = np.isin(Y, order)
    labels = np.array([order.index(y) for y in Y[kept]])
    data = Batches(X[kept], np.eye(len(order))[labels] if one_hot else labels)
    data.class_names = [COLUMNS[y] for y in order]
    return data


@once
@pytest.mark.parametrize("one_hot", [False, True])
def test_pooled_data_sets_are_matched_by_class_name(one_hot):
    sources = [named([2, 0], one_hot), named([0, 1, 2], one_hot)]
    sources[1].class_names[0] = "A"
    pairs = vda.pair(sources, X, 27, shuffle=False)
    labels = pairs[0][1].argmax(1) if one_hot else pairs[0][1]
    assert pairs.class_names == ["c", "a", "b"]
    assert [pairs.class_names[y] for y in labels] == [COLUMNS[y] for y in [*Y[Y != 1], *Y]]


def test_a_data_set_is_scored_by_its_class_names():
    model = fitted("mcc", mlp, named([0, 1, 2]), X, validation_data=named([2, 1]), epochs=2)
    expected = model.evaluate(X[Y > 0], Y[Y > 0], verbose=0)[0]
    assert model.history.history["val_loss"][-1] == pytest.approx(expected, 1e-5)
    with pytest.raises(vda.InputError, match="numbers them c, b"):
        model.fit(vda.pair(named([2, 1]), X))


@once
@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ((frame(X), Y), frame(X).rename(columns={"c": "C"}), "lacks or repeats c"),
        ((frame(X).assign(b=pd.NA), Y), X, "missing values"),
        (([[1], [2, 3]], [0, 1]), X, "pad_sequences"),
        ((X, X[:, :3]), X, "several classes"),
        ((X, Y, -Y), X, "0 or more"),
        ((X, X, X), X, r"\(\[x1, x2\], y\)"),
        ((X[:, :4], Y), X[:, :4], r"takes samples of the shape \(5,\)"),
        (([X, X], Y), [X, X], "has 1 inputs, and the data 2"),
        ([named([0, 1]), named([1, 0]), (X, Y)], X, "class_names"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(source, target, message):
    with pytest.raises(vda.InputError, match=message):
        fitted("mcc", mlp, source, target)
