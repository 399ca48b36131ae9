import keras
import numpy as np
import pytest

import keras_vda as vda
from tests import reference
from tests.samples import assert_same_weights, blob_pairs, mlp


def hesitant_batch():
    """Confident target rows, and three on which any linear network is unsure."""
    rng = np.random.default_rng(0)
    source, target = rng.normal(size=(32, 3)), 5 * np.eye(3)[np.arange(32) % 3]
    target[[4, 9, 20]] = 0.1 * rng.normal(size=(3, 3))
    return {"source": source.astype("f"), "target": target.astype("f")}, np.arange(32) // 11


def linear(kernel):
    network = keras.Sequential([keras.Input((3,)), keras.layers.Dense(3, use_bias=False)])
    network.set_weights([kernel])
    return network


def expected_terms(kernels, fixed, temperatures, inputs, labels, preset, warmed_up):
    """One step by the paper or its code. The kernels in `fixed` choose labels and rows."""
    source, target = inputs["source"].astype(float), inputs["target"].astype(float)
    held = [target @ kernel for kernel in fixed]
    margins = [reference.softmax(z).max(1) - reference.threshold(z) for z in held]
    sure, unsure = ([np.flatnonzero(sign * m > 0) for m in margins] for sign in (1, -1))
    average = "batch"
    if preset == "official":
        average = "selected"
        sure, unsure = ([r[: min(map(len, rows))] for r in rows] for rows in (sure, unsure))
    terms = {}
    for i, (side, ratio) in enumerate([("sd", 0.7), ("td", 0.3)]):
        z, blend = target @ kernels[i], (ratio * source + (1 - ratio) * target) @ kernels[i]
        guesses = held[i if preset == "official" else 0].argmax(1)
        penalty = reference.penalty(z, temperatures[i], unsure[i], average)
        matching = reference.matching(z, held[1 - i], sure[1 - i], average)
        terms[f"mixup_loss_{side}"] = reference.mixup(blend, labels, guesses, ratio)
        terms[f"penalty_loss_{side}"] = penalty * (preset == "paper" or not warmed_up)
        terms[f"matching_loss_{side}"] = matching * warmed_up
    compare = "logits" if preset == "official" else "probabilities"
    even = [(source + target) / 2 @ kernel for kernel in kernels]
    return terms | {"consistency_loss": reference.consistency(*even, compare) * warmed_up}


@pytest.mark.parametrize("preset", ["official", "paper"])
@pytest.mark.parametrize("warmed_up", [False, True])
def test_one_step_matches_the_reference_in_terms_and_update(preset, warmed_up):
    inputs, labels = hesitant_batch()
    kernels = np.array([np.eye(3), np.eye(3)[[0, 2, 1]] + 0.1 * np.tri(3)])
    model = vda.FixBi(linear(kernels[0]), warmup_steps=int(not warmed_up), preset=preset)
    model.peer.set_weights([kernels[1]])
    model.compile(keras.optimizers.SGD(1.0))
    logs = model.train_on_batch(inputs, labels, return_dict=True)

    def terms(weights, temperatures):
        return expected_terms(weights, kernels, temperatures, inputs, labels, preset, warmed_up)

    for name, value in terms(kernels, [5.0, 5.0]).items():
        assert logs[name] == pytest.approx(value, rel=1e-4), name
    assert logs["threshold_td"] == pytest.approx(reference.threshold(inputs["target"] @ kernels[1]))
    gradients = reference.numeric_gradients(lambda *x: sum(terms(*x).values()), kernels, [5.0, 5.0])
    after = [network.get_weights()[0] for network in model.networks]
    np.testing.assert_allclose(kernels - after, gradients[0], atol=1e-5)
    temperatures = np.array([penalty.temperature.numpy() for penalty in model.penalties])
    np.testing.assert_allclose(5 - temperatures, gradients[1], atol=1e-6)


def test_both_networks_and_temperatures_learn_and_the_original_stays():
    network = linear(np.eye(3))
    model = vda.FixBi(network, warmup_steps=9)
    model.compile(keras.optimizers.SGD(0.1))  # without decay, only the losses can move a weight
    history = model.fit(*hesitant_batch(), epochs=3, verbose=0).history
    first, second = (each.get_weights()[0] for each in model.networks)
    assert (
        min(np.abs(d).max() for d in (first - np.eye(3), second - np.eye(3), first - second)) > 1e-3
    )
    assert history["temperature_sd"][-1] > history["temperature_sd"][0] == 5
    assert history["temperature_td"][-1] > history["temperature_td"][0] == 5
    assert_same_weights(network, linear(np.eye(3)))


def test_the_phase_switches_at_the_right_step_when_compiled():
    model = vda.FixBi(linear(np.eye(3)), warmup_steps=2)
    # `test_methods.py` shows that torch's traced step equals this one.
    model.compile(jit_compile=keras.backend.backend() != "torch")
    history = model.fit(*hesitant_batch(), epochs=4, verbose=0).history
    for name in ("matching_loss_sd", "matching_loss_td", "consistency_loss"):
        assert [value > 0 for value in history[name]] == [False, False, True, True]
    for name in ("penalty_loss_sd", "penalty_loss_td"):
        assert [value > 0 for value in history[name]] == [True, True, False, False]


@pytest.mark.parametrize(("warmup_steps", "ratios"), [(1, [0, 0.7]), (0, [0, 0.7, 0.5])])
def test_batch_norm_sees_each_pass_once_and_in_order(warmup_steps, ratios):
    network = keras.Sequential([keras.Input((3,)), keras.layers.BatchNormalization(momentum=0.5)])
    model, (inputs, labels) = vda.FixBi(network, warmup_steps=warmup_steps), hesitant_batch()
    model.compile()
    model.train_on_batch(inputs, labels)
    mean = 0
    for ratio in ratios:
        mean = (mean + (ratio * inputs["source"] + (1 - ratio) * inputs["target"]).mean(0)) / 2
    np.testing.assert_allclose(model.network.layers[0].moving_mean.numpy(), mean, atol=1e-6)


def test_it_predicts_with_the_ensemble():
    model, x = vda.FixBi(linear(np.eye(3))), hesitant_batch()[0]["source"]
    model.peer.set_weights([-2 * np.eye(3)])
    expected = (reference.softmax(x) + reference.softmax(-2 * x)) / 2
    np.testing.assert_allclose(model.predict(x, verbose=0), expected, atol=1e-6)


def on_images(kernel):
    network = keras.Sequential([keras.Input((1, 3, 1)), keras.layers.Flatten(), linear(kernel)])
    inputs, labels = hesitant_batch()
    return network, {side: x.reshape(-1, 1, 3, 1) for side, x in inputs.items()}, labels


@pytest.mark.parametrize("preset", ["official", "paper"])
def test_on_images_the_start_has_half_of_the_vote_through_save_and_load(preset, tmp_path):
    network, inputs, labels = on_images(np.eye(3))
    model, x = vda.FixBi(network, warmup_steps=1, preset=preset), inputs["source"]
    model.compile(keras.optimizers.SGD(0.5))
    model.fit(inputs, labels, epochs=3, verbose=0)
    kernels = [each.get_weights()[0] for each in model.networks]
    first, second, start = (reference.softmax(x.reshape(-1, 3) @ k) for k in (*kernels, np.eye(3)))
    assert np.abs(first - start).max() > 0.1
    model.save(tmp_path / "model.keras")
    model.save_weights(tmp_path / "model.weights.h5")
    other = vda.FixBi(on_images(np.ones((3, 3)))[0], preset=preset)
    other.predict(x, verbose=0)
    other.load_weights(tmp_path / "model.weights.h5")
    for each in (model, keras.saving.load_model(tmp_path / "model.keras"), other):
        expected = (first + second) / 4 + start / 2
        np.testing.assert_allclose(each.predict(x, verbose=0), expected, atol=1e-6)


def untrained_on_images(predict_with=None, seed=0, preset="official"):
    kernels = np.random.default_rng(seed).normal(size=(3, 3, 3))
    network, inputs, _ = on_images(kernels[0])
    model = vda.FixBi(network, predict_with=predict_with, preset=preset)
    for each, kernel in zip(model.networks, kernels[1:], strict=True):
        each.set_weights([kernel])
    return model, model.predict(inputs["source"], verbose=0)


@pytest.mark.parametrize("preset", ["official", "paper"])
def test_the_start_votes_in_loaded_weights_only_if_it_did_when_they_were_saved(preset, tmp_path):
    x, file = on_images(np.eye(3))[1]["source"], tmp_path / "model.weights.h5"
    model, _ = untrained_on_images(seed=1, preset=preset)
    for predict_with in ("ensemble", "all"):
        saved, expected = untrained_on_images(predict_with, preset=preset)
        saved.save_weights(file)
        model.load_weights(file)
        model.save_weights(file)
        model.save(tmp_path / "model.keras")
        again, _ = untrained_on_images(seed=2, preset=preset)
        again.load_weights(file)
        for each in (model, again, keras.saving.load_model(tmp_path / "model.keras")):
            np.testing.assert_allclose(each.predict(x, verbose=0), expected, atol=1e-6)


@pytest.mark.parametrize(("saved_with", "loaded_with"), [("all", "td"), ("td", "sd")])
def test_weights_load_whatever_predicts(saved_with, loaded_with, tmp_path):
    saved, model = untrained_on_images(saved_with)[0], untrained_on_images(loaded_with, 1)[0]
    saved.save_weights(tmp_path / "model.weights.h5")
    model.load_weights(tmp_path / "model.weights.h5")
    for first, second in zip(saved.networks, model.networks, strict=True):
        assert_same_weights(first, second)


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="they are TensorFlow's")
def test_tensorflow_s_checkpoints_hold_the_start(tmp_path):
    import tensorflow as tf

    (saved, expected), (model, _) = untrained_on_images(), untrained_on_images(seed=1)
    tf.train.Checkpoint(model).read(tf.train.Checkpoint(saved).write(str(tmp_path / "checkpoint")))
    x = on_images(np.eye(3))[1]["source"]
    np.testing.assert_allclose(model.predict(x, verbose=0), expected, atol=1e-6)


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="only it traces twice")
def test_the_step_is_traced_once():
    model, traces = vda.FixBi(mlp(), warmup_steps=1), []
    step = model.train_step
    model.train_step = lambda data: traces.append(data) or step(data)
    model.compile()
    model.fit(blob_pairs(), verbose=0)
    assert len(traces) == 1


def test_the_papers_baseline_stays_frozen_through_save_and_load(tmp_path):
    network = mlp()
    model = vda.FixBi(network, preset="paper", warmup_steps=1)
    model.compile()
    model.fit(blob_pairs(), verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    loaded.fit(blob_pairs(), verbose=0)
    model.fit(blob_pairs(), verbose=0)
    assert_same_weights(loaded.baseline, network)
    assert_same_weights(loaded, model)


@pytest.mark.skipif(keras.backend.backend() != "torch", reason="only torch recomputes")
def test_recomputing_keeps_fewer_activations_and_changes_no_weight(monkeypatch):
    import torch

    network, models, kept = mlp(dropout=0.5), [], []

    def keep(tensor):
        kept[-1] += tensor.numel()
        return tensor

    for limit in (10**9, 0):
        monkeypatch.setattr("keras_vda.backends.torch.recomputing.LARGE_BATCH", limit)
        kept.append(0)
        models.append(vda.FixBi(network, warmup_steps=1, regularizers="bsp"))
        models[-1].compile(keras.optimizers.SGD(0.1))
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            models[-1].fit(blob_pairs(), epochs=2, verbose=0)
    assert_same_weights(*models)
    assert kept[1] < kept[0] / 2
