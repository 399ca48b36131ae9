"""Keras's callbacks that restore a fit or set its rate."""

import keras
import numpy as np
import pytest
from keras.callbacks import BackupAndRestore, LambdaCallback

import keras_vda as vda
from keras_vda.networks.surgery import clone
from tests.data.test_pairing import Batches, tf_data
from tests.samples import assert_same_weights, blob_pairs, blobs, mlp

once = pytest.mark.once
PAIRS = {
    "arrays": blob_pairs,
    "pooled stream": lambda: vda.pair([Batches(*blobs(20)), blobs(7)], blobs()[0], 32, seed=0),
    "reshuffled stream": lambda: vda.pair(
        tf_data(*blobs(40)).shuffle(40, seed=1), blobs()[0], 32, seed=0
    ),
}


def compiled(optimizer=None):
    keras.utils.set_random_seed(0)
    model = vda.MCC(mlp())
    model.compile(optimizer)
    return model


def halving():
    return keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)


@pytest.mark.parametrize(
    ("kind", "every"),
    [
        ("pooled stream", "epoch"),
        pytest.param("reshuffled stream", "epoch", marks=once),
        pytest.param("arrays", 1, marks=once),
    ],
)
def test_a_restored_fit_ends_where_an_unbroken_one_does(kind, every, tmp_path):
    def fit(*callbacks):
        model = compiled()
        rates = [halving()] if every == "epoch" else []
        model.fit(PAIRS[kind](), epochs=4, callbacks=[*rates, *callbacks], verbose=0)
        return model

    started = []

    def interrupt(batch, logs):
        started.append(batch)
        if len(started) == 6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(BackupAndRestore(tmp_path / "b", every), LambdaCallback(on_train_batch_begin=interrupt))
    assert_same_weights(fit(BackupAndRestore(tmp_path / "b", every)), fit(), atol=1e-7)


@once
@pytest.mark.parametrize("kind", ["arrays", "pooled stream"])
def test_initial_epoch_goes_on_with_that_epochs_batches(kind):
    whole, early, late = (compiled("sgd") for _ in range(3))
    whole.fit(PAIRS[kind](), epochs=3, verbose=0)
    early.fit(PAIRS[kind](), epochs=2, verbose=0)
    late.network.set_weights(early.network.get_weights())
    for model in (early, late):
        model.fit(PAIRS[kind](), epochs=3, initial_epoch=2, verbose=0)
        assert_same_weights(model.network, whole.network)


@once
def test_a_set_rate_is_restored_along_with_the_loss_scale(tmp_path):
    models = [vda.MCC(clone(mlp(), "mixed_float16")) for _ in range(2)]
    for model, callbacks in zip(models, ([halving()], []), strict=True):
        model.compile()
        model.fit(blob_pairs(), epochs=1 + len(callbacks), callbacks=callbacks, verbose=0)
    models[0].save_weights(tmp_path / "set.weights.h5")
    models[1].load_weights(tmp_path / "set.weights.h5")
    np.testing.assert_equal(*([v.numpy() for v in model.optimizer.variables] for model in models))


def test_a_rate_that_a_callback_sets_replaces_the_schedule(tmp_path):
    model, weights = compiled(), []
    model.optimizer.momentum = 0.0
    plateau = keras.callbacks.ReduceLROnPlateau("loss", 1e-6, patience=1, min_delta=9)
    watch = LambdaCallback(on_epoch_end=lambda *_: weights.append(model.get_weights()[1]))
    history = model.fit(blob_pairs(), epochs=3, callbacks=[plateau, watch], verbose=0).history
    scheduled = [0.005 * (1 + 1e-3 * step) ** -0.75 for step in (2, 4)]
    assert history["learning_rate"] == pytest.approx([*scheduled, scheduled[1] * 1e-6], 1e-5, 0)
    moves = np.abs(np.diff(weights, axis=0)).max(axis=(1, 2))
    assert moves[1] < moves[0] / 1000

    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert float(loaded.optimizer.learning_rate) == float(model.optimizer.learning_rate)
