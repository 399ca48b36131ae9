import numpy as np
import pytest
from sklearn.metrics import average_precision_score, precision_score, roc_auc_score

from keras_vda.reporting.batch import Reading, TargetStatistics, looks
from keras_vda.reporting.metrics import detection_figures, wilson
from keras_vda.reporting.neighbors import nearest_by_class
from keras_vda.reporting.sample import corrected_figures

pytestmark = pytest.mark.once


@pytest.mark.parametrize(
    ("classes", "offset", "foreign", "lowest", "highest"),
    [(4, 0, 0, 0.89, 0.91), (1, 0, 0, 0.89, 0.91), (4, 0, 50, 0.66, 0.72), (4, 0.5, 0, 0, 0.7)],
    ids=["same", "one class", "a quarter foreign", "moved"],
)
def test_a_batch_is_judged_by_its_distance_whatever_its_classes(
    classes, offset, foreign, lowest, highest
):
    rng = np.random.default_rng(0)
    means, direction = rng.normal(size=(5, 400)), rng.normal(size=400)

    def images(classes):
        return means[classes] + 0.1 * rng.normal(size=(len(classes), 400))

    usual, labels = TargetStatistics.of(images(np.arange(40) % 4)), np.arange(200) % classes
    labels[:foreign] = 4
    batch = images(labels) + offset * direction
    reading = Reading.of(np.full(200, 0.9), usual.distances(batch))
    assert lowest < reading.estimate < highest and reading.has_moved == bool(offset)
    np.testing.assert_array_equal(reading.foreign, labels == 4)


def test_a_faulty_camera_is_named():
    rng = np.random.default_rng(0)
    pixels = rng.normal(128, 10, (8, 32, 32, 3))
    usual = TargetStatistics.of(rng.normal(size=(20, 4)), np.median(looks(pixels), axis=0))
    batches = pixels[::-1], pixels / 8, 128 + (pixels - 128) / 8, 128 + (pixels - 128) * 4
    faults = [usual.camera_fault(np.median(looks(each), axis=0)) for each in batches]
    assert faults == [None, "darker", "more blurred", "noisier"]


@pytest.mark.parametrize(("accuracy", "most_width"), [(0.95, 0.75), (0.0, 1.01)])
def test_a_random_sample_corrects_any_model(accuracy, most_width):
    """Wrong answers all go to the last class, so that counting them is biased."""
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 5000, p=[0.5, 0.3, 0.2])
    answers = np.where(rng.random(5000) < accuracy, labels, 2)
    found, truth = np.eye(3)[answers] * 0.7 + 0.1, np.mean(labels == 0)
    shares, held, widths = [], [], []
    for rows in rng.choice(5000, (1000, 50)):
        own = corrected_figures(labels[rows], found[rows], answers, found.max(axis=1), "abc")
        (low, high), (least, most) = own["class_share_intervals"]["a"], own["estimated_interval"]
        shares.append(own["class_shares"]["a"])
        held.append([low <= truth <= high, least <= 100 * np.mean(answers == labels) <= most])
        widths.append((high - low) / np.ptp(wilson(np.mean(labels[rows] == 0), 50, 1.2816)))
    assert np.mean(shares) == pytest.approx(truth, abs=0.01)
    # Counts are whole numbers, so at any one accuracy 80 % is only met roughly.
    assert np.mean(held, axis=0).min() > 0.72 and np.mean(widths) < most_width


def test_detection_figures_are_scikit_learns():
    rng = np.random.default_rng(0)
    labels, found = rng.integers(2, size=80), rng.dirichlet(np.ones(3), 80)
    figures = detection_figures(labels, found, "abc")
    assert list(figures) == ["a", "b"]
    expected = {
        "roc_auc": roc_auc_score(labels == 1, found[:, 1]),
        "average_precision": average_precision_score(labels == 1, found[:, 1]),
        "precision": precision_score(labels == 1, found.argmax(axis=1) == 1),
    }
    for key, value in expected.items():
        low, high = figures["b"][f"{key}_interval"]
        assert (
            figures["b"][key] == pytest.approx(100 * value, abs=1e-3) and low < 100 * value < high
        )


def test_neighbors_are_the_nearest_of_the_two_likeliest_classes():
    angles = np.array([0.1, 0.5, 0.2, 0.9, 0.3, 0.0])
    labelled = np.c_[np.cos(angles), np.sin(angles)] * np.arange(1, 7)[:, None]
    arguments = np.array([[1.0, 0]]), np.array([[0.3, 0.6, 0.1]]), labelled
    (found,) = nearest_by_class(*arguments, np.array([0, 0, 0, 1, 1, 2]), 2)
    assert list(found.items()) == [(1, [4, 3]), (0, [0, 2])]
