import keras
import numpy as np
import pytest
from keras import ops

from keras_vda import InputError, losses
from keras_vda.losses.threshold import equalize
from tests import reference
from tests.reference import backend_gradients, numeric_gradients

ROWS, CLASSES = 8, 4
scales = pytest.mark.parametrize("scale", [2.0, 60.0], ids=["ordinary", "saturated"])
averages = pytest.mark.parametrize("average", ["batch", "selected"])
selections = pytest.mark.parametrize("rows", [[], [1, 2, 6]], ids=["empty", "some"])


def random(seed, scale=2.0, shape=(ROWS, CLASSES)):
    return (scale * np.random.default_rng(seed).normal(size=shape)).astype("float32").astype(float)


def mask(rows):
    return ops.convert_to_tensor(np.isin(np.arange(ROWS), rows))


def assert_matches(ours, theirs, *arrays, gradient_factors=None):
    value, gradients = backend_gradients(ours, *arrays)
    np.testing.assert_allclose(value, theirs(*arrays), rtol=1e-5, atol=1e-6)
    factors = gradient_factors or [1] * len(arrays)
    for got, want, factor in zip(
        gradients, numeric_gradients(theirs, *arrays), factors, strict=True
    ):
        np.testing.assert_allclose(got, factor * want, rtol=1e-3, atol=2e-6)


@scales
@pytest.mark.parametrize("temperature", [1.0, 2.5])
def test_class_confusion(scale, temperature):
    z = random(0, scale)
    layer = losses.MinimumClassConfusion(temperature)
    assert_matches(layer, lambda x: reference.class_confusion(x, z, temperature), z)


def test_class_confusion_stops_the_gradient_of_its_weights():
    z = [[2, 0, -1], [0, 3, 1], [1, 1, 0], [-2, 0, 4]]
    value, (gradient,) = backend_gradients(losses.MinimumClassConfusion(1.0), z)
    assert value == pytest.approx(0.28078514, abs=1e-6)
    np.testing.assert_allclose(gradient[0], [-0.0511, 0.0355, 0.0156], atol=1e-4)


def test_a_class_that_underflows_in_every_row_costs_its_full_share():
    z = random(1)
    z[:, 0] -= 400
    layer = losses.MinimumClassConfusion(1.0)
    assert_matches(layer, lambda x: reference.class_confusion(x, z, 1.0), z)
    collapsed = np.tile([300.0, 0, 0, 0], (ROWS, 1))
    assert float(layer(collapsed)) == pytest.approx(1 - 1 / CLASSES)


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_class_confusion_is_float32_under_mixed_precision(precision):
    z = ops.cast(random(2), precision)
    exact = ops.convert_to_numpy(ops.cast(z, "float32")).astype(float)
    keras.config.set_dtype_policy(f"mixed_{precision}")
    try:
        value = losses.MinimumClassConfusion()(z)
    finally:
        keras.config.set_dtype_policy("float32")
    assert float(value) == pytest.approx(reference.class_confusion(exact, exact, 2.5), abs=1e-6)


@scales
def test_mixup(scale):
    source, target = np.arange(ROWS) % CLASSES, np.arange(ROWS) // 3
    layer = losses.FixedRatioMixup(0.7)
    assert_matches(
        lambda z: layer(z, source, target),
        lambda z: reference.mixup(z, source, target, 0.7),
        random(3, scale),
    )


def test_mixup_blends_bytes_without_overflow():
    blend = losses.FixedRatioMixup(0.7).mix(np.uint8([[250]]), np.uint8([[100]]))
    np.testing.assert_allclose(ops.convert_to_numpy(blend), [[205]], rtol=1e-6)


@scales
def test_threshold_is_unbiased_and_has_no_gradient(scale):
    z, layer = random(4, scale), losses.AdaptiveThreshold()
    value, (gradient,) = backend_gradients(lambda x: layer(x) + 0 * ops.sum(x), z)
    assert value == pytest.approx(reference.threshold(z), abs=1e-6)
    assert not gradient.any()


def test_the_threshold_of_one_row_is_its_confidence():
    assert float(losses.AdaptiveThreshold()(np.log([[0.8, 0.2]]))) == pytest.approx(0.8)


@scales
@averages
@selections
def test_matching(scale, average, rows):
    first, second, others = random(5, scale), random(6, scale), rows[:2]
    layer = losses.BidirectionalMatching(average)
    assert_matches(
        lambda a, b: layer(a, b, mask(rows), mask(others)),
        lambda a, b: (
            reference.matching(a, second, others, average)
            + reference.matching(b, first, rows, average)
        ),
        first,
        second,
    )


def test_matching_selects_by_the_teachers_threshold():
    teacher, student = np.array([[4.0, 0, 0]] * 7 + [[0.5, 0, 0]]), random(7, shape=(8, 3))
    value = losses.BidirectionalMatching().one_way(
        *(ops.cast(z, "float32") for z in (student, teacher))
    )
    assert float(value) == pytest.approx(reference.matching(student, teacher, range(7), "batch"))


@scales
@averages
@selections
def test_self_penalization_reaches_logits_and_temperature(scale, average, rows):
    layer = losses.SelfPenalization(average=average)
    assert_matches(
        lambda z, temperature: layer.stateless_call([temperature], [], z, mask(rows))[0],
        lambda z, temperature: reference.penalty(z, temperature, rows, average),
        random(8, scale),
        np.array(5.0),
    )


@scales
@pytest.mark.parametrize("compare", ["probabilities", "logits"])
def test_consistency(scale, compare):
    assert_matches(
        losses.Consistency(compare),
        lambda a, b: reference.consistency(a, b, compare),
        random(9, scale),
        random(10, scale),
    )


@scales
def test_the_domain_loss_is_reversed_for_the_features_only(scale):
    source, target, kernel = random(11, scale), random(12, scale, (5, 4)), random(13, 1, (4, 1))
    layer = losses.DomainAdversarial(keras.layers.Dense(1, use_bias=False))
    layer(source, target)
    assert_matches(
        lambda s, t, k: layer.stateless_call([k], [], s, t, strength=0.3)[0],
        reference.domain_loss,
        source,
        target,
        kernel,
        gradient_factors=[-0.3, -0.3, 1],
    )


@scales
def test_centroids_move_with_momentum_and_absent_classes_stay(scale):
    layer, centroids = losses.CentroidAlignment(), np.zeros((2, CLASSES, 3))
    for step, classes in enumerate([CLASSES, 2]):
        source, target = random(step, shape=(ROWS, 3)), random(step + 2, shape=(ROWS, 3))
        labels, logits = np.arange(ROWS) % classes, random(step + 4, scale)
        logits[:, classes:] -= 1000

        def moved(s, t, old=centroids, labels=labels, logits=logits):
            sides = zip(old, (s, t), (labels, logits.argmax(1)), strict=True)
            return np.array([reference.moved_centroids(*side) for side in sides])

        layer(source, labels, target, logits)  # builds; outside training, stores nothing
        assert_matches(
            lambda s, t, labels=labels, logits=logits: layer(s, labels, t, logits),
            lambda s, t, moved=moved: (np.subtract(*moved(s, t)) ** 2).mean(),
            source,
            target,
        )
        layer(source, labels, target, logits, training=True)
        centroids = moved(source, target)
        np.testing.assert_allclose(layer.get_weights(), centroids, atol=1e-6)


@pytest.mark.parametrize(
    ("first", "second", "kept"),
    [([0, 3, 5], [2, 7], ([0, 3], [2, 7])), ([0, 3], [2], ([], [])), ([], [1, 2], ([], []))],
)
def test_equalize(first, second, kept):
    results = equalize(mask(first), mask(second))
    assert tuple(np.flatnonzero(ops.convert_to_numpy(r)).tolist() for r in results) == kept


@pytest.mark.parametrize(
    "layer",
    [
        lambda: losses.MinimumClassConfusion(3.0),
        lambda: losses.FixedRatioMixup(0.2),
        lambda: losses.AdaptiveThreshold(1.0),
        lambda: losses.BidirectionalMatching("selected"),
        lambda: losses.SelfPenalization(2.0, "selected"),
        lambda: losses.Consistency("logits"),
        lambda: losses.CentroidAlignment(0.5),
        lambda: losses.DomainAdversarial(keras.layers.Dense(1)),
    ],
)
def test_configs_round_trip(layer):
    config = keras.saving.serialize_keras_object(layer())
    assert keras.saving.deserialize_keras_object(config).get_config() == config["config"]


@pytest.mark.parametrize("temperature", [0, -1.0, float("nan"), "2"])
def test_a_bad_temperature_is_refused(temperature):
    with pytest.raises(InputError, match="temperature"):
        losses.MinimumClassConfusion(temperature)
