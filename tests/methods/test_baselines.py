"""What is particular to each baseline, to regularizers and to the ablations."""

import keras
import numpy as np
import pytest
from keras import layers

import keras_vda as vda
from keras_vda.methods.registry import method_arguments
from tests import reference
from tests.methods.test_fixbi import hesitant_batch, linear
from tests.reference import nll, softmax
from tests.samples import (
    assert_same_weights,
    blob_pairs,
    each_method,
    mlp,
    small_method,
    without_dropout,
)


def two_layers():
    stack = [layers.Dense(2, use_bias=False), layers.Dense(3, use_bias=False)]
    return keras.Sequential([keras.Input((5,)), *stack])


def first_step(model, optimizer=None):
    """The logs of one step, and the weights before it."""
    inputs, labels = blob_pairs(6).at_step(0)
    model(inputs["source"])
    without_dropout(model).compile(optimizer or keras.optimizers.SGD(0.1), run_eagerly=True)
    before = [weight.numpy().astype(float) for weight in model.trainable_weights]
    logs = model.train_on_batch(inputs, labels, return_dict=True)
    return logs, before, inputs["source"].astype(float), labels, inputs["target"].astype(float)


def cross_entropy(logits, labels):
    return np.array([nll(row, label) for row, label in zip(logits, labels, strict=True)])


@each_method(pytest.mark.once)
def test_regularizers_attach_to_every_method(name):
    added = [each for each in ("mcc", "minent", "bsp") if each != name]
    settings = {"mcc_temperature": 2.0, "minent_weight": 0.3, "bsp_weight": 0.01}
    full_name = "+".join([name, *added])
    settings = {k: v for k, v in settings.items() if k in method_arguments(full_name)}
    network = two_layers()
    body, last = network.get_weights()
    logs, _, source, _, target = first_step(small_method(full_name, network, **settings))

    z, sources = target @ body @ last, [source]
    if name == "fixbi":  # each of its networks, on its own blend
        sources = [ratio * source + (1 - ratio) * target for ratio in (0.7, 0.3)]
    spectral = sum(np.linalg.svd(x @ body)[1][0] ** 2 for s in sources for x in (s, target))
    expected = {
        "mcc": reference.class_confusion(z, z, 2.0) * len(sources),
        "minent": -0.3 * (softmax(z) * np.log(softmax(z))).sum(1).mean() * len(sources),
        "bsp": 0.01 * spectral,
    }
    for each in added:
        assert logs[f"{each}_loss"] == pytest.approx(expected[each], rel=1e-4)


def test_source_only_with_mcc_attached_is_mcc(tmp_path):
    attached = vda.SourceOnly(mlp(), regularizers=vda.regularizers.ClassConfusion(3.0, 0.5))
    plain = vda.MCC(mlp(), 3.0, 0.5)
    plain.network.set_weights(attached.network.get_weights())
    attached.save(tmp_path / "attached.keras")
    attached = keras.saving.load_model(tmp_path / "attached.keras")
    for model in (attached, plain):
        model.compile()
        model.fit(blob_pairs(), verbose=0)
    assert_same_weights(attached.network, plain.network, atol=1e-6)


def test_mcd_makes_its_three_kinds_of_update():
    model = vda.MCD(two_layers(), weight=2.0, feature_updates=2, rival_width=2)
    optimizer = keras.optimizers.SGD(0.1, momentum=0.5)
    _, weights, source, labels, target = first_step(model, optimizer)

    def heads(x, body, last, *rival):
        return x @ body @ last, np.maximum(x @ body @ rival[0] + rival[1], 0) @ rival[2] + rival[3]

    def fit_source(*w):
        balance = sum(-np.log(softmax(z).mean(0) + 1e-6).mean() for z in heads(target, *w))
        return sum(cross_entropy(z, labels).mean() for z in heads(source, *w)) + 0.01 * balance

    def discrepancy(*w):
        return 2 * np.abs(np.subtract(*map(softmax, heads(target, *w)))).mean()

    velocities = [0.0] * 6
    updates = [(fit_source, range(6)), (lambda *w: fit_source(*w) - discrepancy(*w), range(1, 6))]
    for loss, moved in [*updates, (discrepancy, [0]), (discrepancy, [0])]:
        gradients = reference.numeric_gradients(loss, *weights)
        for i in moved:  # the others must not drift on their momentum
            velocities[i] = 0.5 * velocities[i] - 0.1 * gradients[i]
            weights[i] = weights[i] + velocities[i]
    for found, expected in zip(model.trainable_weights, weights, strict=True):
        np.testing.assert_allclose(found.numpy(), expected, atol=1e-5)
    assert int(model.step.numpy()) == 1


def test_mdd_trains_its_rival_and_the_features_against_it():
    model = vda.MDD(two_layers(), reversal=0.5, ramp_steps=1, rival_width=2)
    model.step.assign(9)
    _, weights, source, labels, target = first_step(model)
    on_source, on_target = ((x @ weights[0] @ weights[1]).argmax(1) for x in (source, target))

    def disparity(body, _, *rival):
        s, t = (
            np.maximum(x @ body @ rival[0] + rival[1], 0) @ rival[2] + rival[3]
            for x in (source, target)
        )
        dissent = 1 - softmax(t)[range(6), on_target] + 1e-6
        return 4 * cross_entropy(s, on_source).mean() - np.log(dissent).mean()

    fitting = reference.numeric_gradients(
        lambda body, last, *_: cross_entropy(source @ body @ last, labels).mean(), *weights
    )
    rivalry = reference.numeric_gradients(disparity, *weights)
    for i, found in enumerate(model.trainable_weights):
        gradient = fitting[i] + (1 if i else -0.5) * rivalry[i]
        np.testing.assert_allclose(found.numpy(), weights[i] - 0.1 * gradient, atol=1e-5)


def with_linear_discriminator(model):
    model.adversary = vda.losses.DomainAdversarial(layers.Dense(1, use_bias=False))
    return model


def test_pada_weighs_both_losses_by_class():
    model, by_class = with_linear_discriminator(vda.PADA(two_layers())), np.array([1, 0.1, 0.5])
    model(np.zeros((1, 5)))
    model.class_weights.current.assign(by_class)
    logs, (body, last, judge), source, labels, target = first_step(model)
    v = by_class[labels]
    on_source = v * np.logaddexp(0, -source @ body @ judge).ravel()
    on_target = v.mean() * np.logaddexp(0, target @ body @ judge)
    fitting = (v * cross_entropy(source @ body @ last, labels)).sum() / v.sum()
    assert logs["source_loss"] == pytest.approx(fitting, rel=1e-5)
    assert logs["domain_loss"] == pytest.approx((on_source.mean() + on_target.mean()) / 2, rel=1e-5)


@pytest.mark.parametrize("name", ["cdan", "cdan+e"])
def test_cdan_conditions_on_predictions(name):
    model = with_linear_discriminator(vda.create_method(name, two_layers()))
    logs, (body, last, judge), source, _, target = first_step(model)
    features = np.concatenate([source, target]) @ body
    p = softmax(features @ last)
    verdicts = np.array([np.kron(*row) for row in zip(p, features, strict=True)]) @ judge
    weights = 1 + (name == "cdan+e") * np.exp((p * np.log(p + 1e-5)).sum(1))
    rows = np.logaddexp(0, np.repeat([-1, 1], 6) * verdicts.ravel())
    assert logs["domain_loss"] == pytest.approx(np.average(rows, weights=weights), rel=1e-5)


def test_each_fixbi_term_has_a_weight_and_each_network_can_predict_alone():
    weights = {"mixup": 0.5, "matching": 0.0, "penalty": 2.0, "consistency": 3.0}
    logs = []
    for settings in ({}, {f"{k}_weight": v for k, v in weights.items()} | {"predict_with": "td"}):
        model = vda.FixBi(linear(np.eye(3)), warmup_steps=0, preset="paper", **settings)
        model.peer.set_weights([np.eye(3) + 0.1 * np.tri(3)])
        model.compile(run_eagerly=True)
        logs.append(model.train_on_batch(*hesitant_batch(), return_dict=True))
    for name in (name for name in logs[0] if "_loss" in name):
        factor = weights[name.partition("_")[0]]
        assert logs[0][name] > 0 and logs[1][name] == pytest.approx(
            factor * logs[0][name], rel=1e-5
        )
    x = hesitant_batch()[0]["source"]
    expected = softmax(x @ model.peer.get_weights()[0])
    np.testing.assert_allclose(model.predict_on_batch(x), expected, atol=1e-6)


@pytest.mark.parametrize("rule", ["random", "range"])
def test_fixbi_draws_its_ratios_for_each_step(rule):
    # With a target of zeros, a source of ones and no momentum, batch norm records the ratio.
    network = keras.Sequential([keras.Input((3,)), layers.BatchNormalization(momentum=0.0)])
    model, drawn = vda.FixBi(network, warmup_steps=99, ratios=rule), []
    model.compile()
    inputs = {"source": np.ones((4, 3), "f"), "target": np.zeros((4, 3), "f")}
    for _ in range(24):
        model.train_on_batch(inputs, np.zeros(4, int))
        drawn.append([each.layers[0].moving_mean.numpy()[0] for each in model.networks])
    first, second = np.transpose(drawn)
    assert len(set(first)) == 24
    assert np.allclose(first + second, 1) == (first.min() >= 0.5) == (rule == "range")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("bsp", r"dann\+bsp"),
        ("dann+mc", "Did you mean 'mcc'"),
        ("mcc+mcc", "twice"),
        ("", "method"),
    ],
)
def test_bad_names_are_explained(name, message):
    with pytest.raises(vda.InputError, match=message):
        vda.create_method(name, mlp())
