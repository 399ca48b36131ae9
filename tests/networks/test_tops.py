"""Networks and backbones that end in an activation, or start with a Lambda."""

import keras
import numpy as np
import pytest
from keras import layers, ops
from keras.applications import densenet, mobilenet_v2, resnet

import keras_vda as vda
from keras_vda.methods import METHODS
from keras_vda.networks import load_backbone
from keras_vda.networks.lambdas import check_loadable
from keras_vda.networks.surgery import clone
from tests.samples import assert_same_weights, blob_pairs, blobs, small_method

once = pytest.mark.once
pytestmark = pytest.mark.filterwarnings("ignore:Cannot find the features", "ignore:.*build")


def stack(*top, start=None):
    start = [keras.Input((5,))] if start is None else start
    return keras.Sequential([*start, layers.Dense(8, "tanh"), *top])


def graph(top):
    inputs = keras.Input((5,))
    return keras.Model(inputs, top(layers.Dense(8, "tanh")(inputs)))


@keras.saving.register_keras_serializable("tests")
class Ending(keras.Model):
    def __init__(self, units=3, ending="softmax", **kwargs):
        super().__init__(**kwargs)
        self.ending = keras.activations.get(ending)
        self.hidden, self.out = layers.Dense(8, "tanh"), layers.Dense(units)

    def call(self, x):
        return self.ending(self.out(self.hidden(x)))


def by_hand(z):
    return ops.exp(z) / ops.sum(ops.exp(z), axis=-1, keepdims=True)


TOPS = {
    "activation": lambda: stack(layers.Dense(3, "softmax")),
    "unbuilt": lambda: stack(layers.Dense(3, "softmax"), start=[]),
    "dropout after": lambda: stack(layers.Dense(3), layers.Softmax(), layers.Dropout(0.5)),
    "reshaped": lambda: stack(
        layers.Dense(3), layers.Reshape((1, 3)), layers.Activation("softmax"), layers.Flatten()
    ),
    "nested": lambda: graph(keras.Sequential([layers.Dense(3, "softmax"), layers.Identity()])),
    "operation": lambda: graph(lambda x: ops.softmax(layers.Dense(3)(x))),
    "log-softmax": lambda: stack(layers.Dense(3, "log_softmax")),
    "sigmoids": lambda: stack(layers.Dense(3, "sigmoid")),
    "lambda": lambda: stack(layers.Dense(3), layers.Lambda(lambda z: ops.softmax(z))),
    "by hand": lambda: stack(layers.Dense(3), layers.Lambda(by_hand)),
    "subclassed": Ending,
}


def trained(name, network, like, pairs=None, **compiling):
    """After one step from the weights of `like`."""
    network(keras.Input((5,)))
    network.set_weights(like.get_weights())
    keras.utils.set_random_seed(1)
    model = small_method(name, network)
    model.compile(keras.optimizers.SGD(0.1), **compiling)
    model.fit(pairs or blob_pairs(), steps_per_epoch=1, verbose=0)
    return model


def assert_as_with_logits(name, top):
    start, x = stack(layers.Dense(3)), blobs(8)[0]
    found, expected = (trained(name, each, start) for each in (TOPS[top](), stack(layers.Dense(3))))
    assert_same_weights(found, expected, atol=1e-5)
    np.testing.assert_allclose(found.predict_on_batch(x), expected.predict_on_batch(x), atol=1e-5)


@pytest.mark.parametrize(
    "top", [top if top == "subclassed" else pytest.param(top, marks=once) for top in TOPS]
)
def test_any_top_trains_as_its_logits_would(top):
    assert_as_with_logits("mcc" if top == "subclassed" else "afn", top)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=once if name in ("fixbi", "mcd") else pytest.mark.slow)
        for name in METHODS
    ],
)
def test_every_method_sees_through_a_softmax(name):
    assert_as_with_logits(name, "nested")


@once
def test_the_users_network_keeps_its_softmax_and_a_saved_one_is_found_again(tmp_path):
    x = blobs(8)[0]
    for network in (TOPS["activation"](), Ending()):
        model = trained("mcc", network, stack(layers.Dense(3)))
        model.save(tmp_path / "model.keras")
        found = keras.saving.load_model(tmp_path / "model.keras").predict_on_batch(x)
        np.testing.assert_allclose(found, network.predict_on_batch(x), atol=1e-6)


@once
def test_small_logits_are_not_taken_for_probabilities():
    network, x = Ending(1, "linear"), blobs(8)[0]
    network(x)
    network.out.set_weights([np.full((8, 1), 1e-3), np.array([0.5])])
    expected = 1 / (1 + np.exp(-network.predict_on_batch(x)))
    np.testing.assert_allclose(vda.MCC(network).predict_on_batch(x), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("network", "loss"),
    [
        (lambda: stack(layers.Dense(1, "sigmoid")), "binary_crossentropy"),
        pytest.param(lambda: Ending(1, "sigmoid"), None, marks=once),
        pytest.param(
            lambda: stack(layers.Dense(1)), keras.losses.BinaryCrossentropy(True), marks=once
        ),
    ],
)
def test_one_unit_trains_and_scores_as_in_keras(network, loss):
    (x, y), plain = blobs(32), stack(layers.Dense(1, "sigmoid"))
    y = y == 0
    model = trained("source-only", network(), plain, vda.pair((x, y), x), loss=loss)
    plain.compile(keras.optimizers.SGD(0.1), "binary_crossentropy", metrics=["accuracy"])
    plain.train_on_batch(x, y)
    np.testing.assert_allclose(model.predict_on_batch(x), plain.predict_on_batch(x), atol=1e-5)
    assert model.evaluate(x, y, verbose=0) == pytest.approx(plain.evaluate(x, y, verbose=0), 1e-4)


@once
def test_one_unit_refuses_a_categorical_loss():
    (x, y), network = blobs(), stack(layers.Dense(1))
    with pytest.raises(vda.InputError, match="binary_crossentropy"):
        trained("mcc", network, network, vda.pair((x, y % 2), x), loss="categorical_crossentropy")


@once
@pytest.mark.parametrize("top", [t for t in TOPS if t != "unbuilt"])
def test_a_backbone_loses_its_classifier(top):
    backbone, x = TOPS[top](), blobs(8)[0]
    if top == "subclassed":
        backbone = keras.Sequential([keras.Input((5,)), backbone])
    kernel, bias = backbone.get_weights()[:2]
    features = vda.Classifier(backbone, 2).backbone.predict_on_batch(x)
    np.testing.assert_allclose(features, np.tanh(x @ kernel + bias), atol=1e-6)


@once
def test_a_saved_classifier_keeps_the_backbone_that_it_has(tmp_path):
    network = vda.Classifier(TOPS["sigmoids"](), 2, include_top=True)
    network.save(tmp_path / "model.keras")
    assert keras.saving.load_model(tmp_path / "model.keras").backbone.output_shape == (None, 3)


def prepared(function, *top):
    start = [keras.Input((16, 16, 3)), layers.Lambda(function), layers.Conv2D(4, 3, strides=4)]
    return keras.Sequential([*start, layers.GlobalAveragePooling2D(), *top])


def pixels():
    return np.random.default_rng(0).uniform(0, 255, (6, 16, 16, 3)).astype("float32")


def test_a_copy_has_the_functions_of_its_own_lambdas():
    second = layers.Lambda(mobilenet_v2.preprocess_input)
    network = prepared(resnet.preprocess_input, second, layers.Lambda(lambda z: by_hand(z)))
    np.testing.assert_array_equal(
        *(n.predict_on_batch(pixels()) for n in (network, clone(network)))
    )


@once
def test_preprocessing_in_place_spoils_no_later_pass():
    models = []
    for first in (layers.Lambda(mobilenet_v2.preprocess_input), layers.Rescaling(1 / 127.5, -1)):
        keras.utils.set_random_seed(0)
        network = keras.Sequential(
            [keras.Input((16, 16, 3)), first, layers.Flatten(), layers.Dense(3)]
        )
        models.append(vda.FixBi(network, warmup_steps=0))
        models[-1].compile()
        models[-1].fit(vda.pair((pixels(), np.arange(6) % 3), pixels() / 2, 6, seed=0), verbose=0)
    assert_same_weights(*models, atol=1e-6)


@pytest.mark.parametrize(
    "function",
    [
        resnet.preprocess_input,
        pytest.param(densenet.preprocess_input, marks=once),
        pytest.param(lambda x: mobilenet_v2.preprocess_input(x), marks=once),
    ],
)
def test_a_backbone_with_a_lambda_loads_again(function, tmp_path):
    given = prepared(function)
    backbone = load_backbone(given)
    check_loadable(backbone)
    backbone.save(tmp_path / "backbone.keras")
    found = keras.saving.load_model(tmp_path / "backbone.keras").predict_on_batch(pixels())
    np.testing.assert_allclose(found, given.predict_on_batch(pixels()), atol=1e-4)


@once
def test_a_run_on_an_application_with_its_top(studio, tmp_path, no_report):
    backbone = prepared(mobilenet_v2.preprocess_input, layers.Dense(9, "softmax"))
    backbone.save(tmp_path / "given.keras")
    with pytest.raises(vda.InputError, match=r"preprocess_input.*custom_objects"):
        load_backbone(tmp_path / "given.keras")
    settings = studio | {"backbone": backbone, "method": "source-only", "steps": 2}
    vda.train(**settings, out=tmp_path / "run")
    model = keras.saving.load_model(tmp_path / "run" / "model.keras")
    assert model.get_layer("backbone").output_shape == (None, 4)


@once
def test_a_lambda_that_cannot_be_saved_is_named():
    with pytest.raises(vda.InputError, match=r"keras\.ops"):
        check_loadable(load_backbone(prepared(lambda x, training=None: x)))
