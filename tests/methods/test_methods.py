"""Every method in the registry goes through the same checks."""

import contextlib

import keras
import numpy as np
import pytest
from keras import layers

import keras_vda as vda
from tests import reference
from tests.samples import (
    assert_same_weights,
    blob_pairs,
    blobs,
    each_method,
    mlp,
    on_tensorflow,
    small_method,
    without_dropout,
)

every_method = each_method(pytest.mark.once, "cdan+mcc+bsp")
TRACED_ON_TORCH = ("source-only", "mcc", "dann", "mstn", "fixbi", "mcd")
slow_on_torch = pytest.mark.slow if keras.backend.backend() == "torch" else lambda test: test


def one_batch():
    return blob_pairs().at_step(0)


@every_method
def test_fit_evaluate_and_predict_behave_as_in_keras(name):
    network, (x, y) = mlp(), blobs(seed=2)
    if name == "fixbi":  # it refines a model, and cannot start from nothing
        network.compile(
            keras.optimizers.Adam(0.03), keras.losses.SparseCategoricalCrossentropy(True)
        )
        network.fit(*blobs(), epochs=10, verbose=0)
    # MCD's discrepancy is a mean over classes, and its default weight suits ten times as many.
    model = small_method(name, network, **({"weight": 1.0} if name == "mcd" else {}))
    model.compile(keras.optimizers.Adam(0.03))
    history = model.fit(blob_pairs(), epochs=10, validation_data=(x, y), verbose=0).history
    probabilities = model.predict(x, verbose=0)
    loss, accuracy = model.evaluate(x, y, verbose=0)

    assert int(model.step.numpy()) == 20
    assert accuracy == (probabilities.argmax(1) == y).mean() == history["val_accuracy"][-1] > 0.7
    assert loss == pytest.approx(-np.log(probabilities[np.arange(64), y]).mean(), rel=1e-5)
    assert {key for key in history if key.startswith("val_")} == {"val_loss", "val_accuracy"}
    terms = [values for key, values in history.items() if "_loss" in key and key != "val_loss"]
    np.testing.assert_allclose(np.sum(terms, axis=0), history["loss"], rtol=1e-5)


@every_method
def test_fit_save_load_fit_equals_one_fit(name, tmp_path):
    model = small_method(name, mlp(dropout=0.2))
    model.compile()
    model.fit(blob_pairs(), steps_per_epoch=1, verbose=0)
    model.save(tmp_path / "early.keras")
    loaded = keras.saving.load_model(tmp_path / "early.keras")
    for each in (model, loaded):
        each.fit(blob_pairs(), epochs=2, verbose=0)
    assert_same_weights(model, loaded)


def test_two_fits_equal_one():
    whole, parts = vda.MCC(mlp()), vda.MCC(mlp())
    parts.network.set_weights(whole.network.get_weights())
    for model, lengths in ((whole, [3]), (parts, [1, 2])):
        model.compile()
        for epochs in lengths:
            model.fit(blob_pairs(), epochs=epochs, verbose=0)
    assert_same_weights(whole, parts)


@each_method(pytest.mark.slow, "cdan+mcc+bsp")
@slow_on_torch
def test_the_compiled_step_equals_the_eager_one(name, tmp_path):
    if keras.backend.backend() == "torch" and name not in TRACED_ON_TORCH:
        pytest.skip("torch takes half a minute to trace each method")
    eager = small_method(name)
    eager(blobs()[0])
    eager.save(tmp_path / "start.keras")
    compiled = keras.saving.load_model(tmp_path / "start.keras")
    for model in (eager, compiled):
        without_dropout(model)
    eager.compile(run_eagerly=True)
    compiled.compile(jit_compile=True)
    expected = eager.fit(blob_pairs(), steps_per_epoch=1, epochs=4, verbose=0).history
    stance = contextlib.nullcontext()
    if keras.backend.backend() == "torch":
        import torch

        torch.compiler.reset()
        stance = torch.compiler.set_stance(force_backend="eager")  # traces, without a C++ build
    with stance:
        history = compiled.fit(blob_pairs(), steps_per_epoch=1, epochs=4, verbose=0).history
    assert compiled.jit_compile
    assert_same_weights(eager, compiled, atol=1e-5)
    for key, values in expected.items():
        np.testing.assert_allclose(history[key], values, atol=1e-5)


@pytest.mark.parametrize("name", ["mstn", "fixbi", "mcd"])
def test_mixed_precision_trains(name):
    moved = {}
    for policy in ("mixed_float16", "float32"):
        keras.config.set_dtype_policy(policy)
        keras.utils.set_random_seed(0)
        try:
            model = small_method(name)
            model.network.layers[-1].trainable = False
            before = model.network.get_weights()
            model.compile()
            history = model.fit(blob_pairs(), epochs=4, verbose=0).history
        finally:
            keras.config.set_dtype_policy("float32")
        scaled = isinstance(model.optimizer, keras.optimizers.LossScaleOptimizer)
        assert scaled == (policy == "mixed_float16")
        assert np.isfinite(history["loss"]).all()
        after = model.network.get_weights()
        np.testing.assert_array_equal(after[-2], before[-2])
        moved[policy] = np.linalg.norm(after[0] - before[0])
    # Less, where updates overflowed and were skipped while the loss scale settled.
    assert 0.25 < moved["mixed_float16"] / moved["float32"] < 1.25


@pytest.mark.parametrize("joint_pass", [True, False])
def test_mcc_terms_and_batch_norm(joint_pass):
    inputs, labels = one_batch()
    network = keras.Sequential([keras.Input((5,)), layers.BatchNormalization(momentum=0.5)])
    model = vda.MCC(network, temperature=2.0, weight=0.5, joint_pass=joint_pass)
    model.compile()
    logs = model.train_on_batch(inputs, labels, return_dict=True)

    source, target = inputs["source"].astype(float), inputs["target"].astype(float)
    both = np.concatenate([source, target])
    normalized = [
        (x - (both if joint_pass else x).mean(0))
        / np.sqrt((both if joint_pass else x).var(0) + 1e-3)
        for x in (source, target)
    ]
    confusion = reference.class_confusion(normalized[1], normalized[1], 2.0)
    assert logs["source_loss"] == pytest.approx(reference.mixup(normalized[0], labels, labels, 1))
    assert logs["confusion_loss"] == pytest.approx(0.5 * confusion, rel=1e-5)
    mean = both.mean(0) / 2 if joint_pass else source.mean(0) / 4 + target.mean(0) / 2
    np.testing.assert_allclose(network.layers[0].moving_mean.numpy(), mean, atol=1e-6)


def test_the_target_does_not_reach_source_only():
    first, second = vda.SourceOnly(mlp()), vda.SourceOnly(mlp())
    second.network.set_weights(first.network.get_weights())
    for model, shift in ((first, 0), (second, 9)):
        model.compile()
        model.fit(vda.pair(blobs(), blobs(shift=shift)[0], seed=0), verbose=0)
    assert_same_weights(first, second)


def test_the_adversarial_ramp_follows_the_paper():
    model = small_method("dann", ramp_steps=10)
    model.compile()
    ramp = model.fit(blob_pairs(), steps_per_epoch=1, epochs=3, verbose=0).history["ramp"]
    np.testing.assert_allclose(ramp, 2 / (1 + np.exp(-np.arange(3))) - 1, atol=1e-6)


@keras.saving.register_keras_serializable("tests")
class Subclassed(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.hidden, self.out = layers.Dense(4), layers.Dense(3)

    def call(self, x):
        return self.out(self.hidden(x))


def two_inputs():
    inputs = {"a": keras.Input((5,), name="a"), "b": keras.Input((2,), name="b")}
    hidden = layers.Dense(4)(layers.Concatenate()(list(inputs.values())))
    x, y = blobs()
    return keras.Model(inputs, layers.Dense(3)(hidden)), {"a": x, "b": x[:, :2]}, y


def tokens():
    stack = [layers.Embedding(9, 4), layers.GlobalAveragePooling1D(), layers.Dense(3)]
    network = keras.Sequential([keras.Input((6,), dtype="int32"), *stack])
    return network, np.arange(384).reshape(64, 6) % 9, blobs()[1]


@pytest.mark.filterwarnings("ignore:Cannot find the features", "ignore:.*build")
@pytest.mark.parametrize("name", ["mstn", pytest.param("fixbi", marks=pytest.mark.once)])
@pytest.mark.parametrize("case", [two_inputs, tokens, lambda: (Subclassed(), *blobs())])
def test_any_network_and_any_input(name, case, tmp_path):
    network, x, y = case()
    if case is tokens and name == "fixbi":
        with pytest.raises(vda.InputError, match="continuous"):
            vda.FixBi(network)
        return
    model = small_method(name, network)
    model.compile("adam")
    model.fit(vda.pair((x, y), x), epochs=2, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(loaded.predict(x, verbose=0), model.predict(x, verbose=0), atol=1e-6)


def test_fit_takes_plain_paired_arrays_with_one_hot_labels_and_weights():
    (x, y), network = blobs(), keras.Sequential([keras.Input((5,)), layers.Dense(3)])
    logits = x @ network.get_weights()[0]
    model = vda.MCC(network)
    model.compile()
    weights = (y == 0) * 2.0
    data = {"source": x, "target": x}
    logs = model.fit(data, np.eye(3)[y], sample_weight=weights, batch_size=64, verbose=0).history
    rows = [w * reference.nll(z, label) for z, label, w in zip(logits, y, weights, strict=True)]
    assert logs["source_loss"][0] == pytest.approx(np.mean(rows), rel=1e-5)


@pytest.mark.parametrize("name", ["dann", "mcd"])
def test_a_methods_own_layers_train_on_plain_paired_arrays(name):
    model = small_method(name)
    model.compile(keras.optimizers.SGD(0.1))
    model.fit(*one_batch(), verbose=0)
    helper = model.rival if name == "mcd" else model.adversary.discriminator
    assert np.abs(helper.layers[-1].bias.numpy()).max() > 0


@pytest.mark.parametrize("from_logits", [True, False])
def test_a_compiled_loss_and_regularizers_count(from_logits):
    dense = layers.Dense(3, kernel_regularizer=keras.regularizers.L2(0.1))
    model = vda.SourceOnly(keras.Sequential([keras.Input((5,)), dense]))
    loss = keras.losses.CategoricalCrossentropy(from_logits=from_logits, label_smoothing=0.3)
    model.compile(loss=loss)
    (inputs, labels), kernel = one_batch(), dense.get_weights()[0]
    log_p = np.log(reference.softmax(inputs["source"] @ kernel))
    expected = -((0.7 * np.eye(3)[labels] + 0.1) * log_p).sum(1).mean() + 0.1 * (kernel**2).sum()
    evaluated = model.evaluate(inputs["source"], np.eye(3)[labels], verbose=0)[0]
    trained = model.train_on_batch(inputs, np.eye(3)[labels], return_dict=True)["loss"]
    assert [evaluated, trained] == pytest.approx([expected] * 2, rel=1e-5)


def test_callbacks_monitor_the_terms(tmp_path):
    model = vda.MCC(mlp())
    model.compile()
    stop = keras.callbacks.EarlyStopping("confusion_loss", min_delta=9, patience=1, mode="min")
    save = keras.callbacks.ModelCheckpoint(tmp_path / "{epoch}.keras")
    assert model.fit(blob_pairs(), epochs=9, callbacks=[stop, save], verbose=0).epoch == [0, 1]
    assert_same_weights(model, keras.saving.load_model(tmp_path / "2.keras"))


def test_regularizers_by_name_and_by_argument_add_up():
    model = vda.create_method("dann+mcc", mlp(), regularizers="bsp")
    assert {each.term for each in model.regularizers} == {"mcc_loss", "bsp_loss"}


def test_mistakes_are_named():
    model, (x, y) = vda.MCC(mlp()), blobs()
    with pytest.raises(vda.InputError, match=r"\.network"):
        vda.FixBi(model)
    model.compile()
    with pytest.raises(vda.InputError, match=r"vda\.pair"):
        model.fit(x, y)
    with pytest.raises(vda.InputError, match="from 0 to 2; they run from 1 to 3"):
        model.fit(vda.pair((x, y + 1), x))


def test_a_fit_says_if_it_has_collapsed_or_never_left_the_warm_up(recwarn):
    def doubts(model, **options):
        recwarn.clear()
        model.compile(keras.optimizers.SGD(0.1))
        model.fit(blob_pairs(), verbose=0, **options)
        return " ".join(str(each.message) for each in recwarn if each.category is UserWarning)

    sound, stuck = mlp(), mlp()
    stuck.layers[-1].bias.assign([0, 1e4, 0])
    assert not doubts(vda.MCC(sound), epochs=10)
    assert "the class 1 to all of the last" in doubts(vda.MCC(stuck))
    assert "begin only after 200" in doubts(vda.FixBi(sound))
    assert not doubts(vda.FixBi(sound, warmup_steps=1))


@on_tensorflow
@pytest.mark.parametrize("signature", [None, [keras.InputSpec("float32", (None, 8, 8, 3))]])
def test_an_export_takes_what_predict_takes_and_has_no_random_layer(signature, tmp_path):
    import tensorflow as tf

    x = np.random.default_rng(0).random((18, 8, 8, 3), "float32")
    stack = [keras.layers.RandomFlip(), keras.layers.Flatten(), keras.layers.Dense(3)]
    model = vda.MCC(keras.Sequential([keras.Input((8, 8, 3)), *stack]))
    model.compile()
    model.fit(vda.pair((x, np.arange(18) % 3), x / 2, batch_size=9), verbose=0)
    model.export(tmp_path / "served", verbose=False, input_signature=signature)
    served = tf.saved_model.load(str(tmp_path / "served"))
    np.testing.assert_allclose(served.serve(x), model.predict(x, verbose=0), atol=1e-5)
