"""What labels say of adaptation."""

import numpy as np
import pytest

from keras_vda.verdict import by_cross_validation, by_labels

pytestmark = pytest.mark.once

LABELS = np.repeat([0, 1], [180, 20])


def answers(right_common, right_rare):
    return np.repeat([0, 1, 1, 0], [right_common, 180 - right_common, right_rare, 20 - right_rare])


@pytest.mark.parametrize(
    ("before", "after", "result"),
    [
        ((120, 15), (170, 15), "helped"),
        ((120, 15), (180, 4), "unclear"),  # more are right, but the rare class is lost
        ((90, 10), (180, 0), "unclear"),  # always the common class, from no better than chance
        ((170, 15), (120, 15), "hurt"),
    ],
)
def test_accuracy_that_is_bought_with_the_rare_class_is_no_success(before, after, result):
    verdict = by_labels(LABELS, answers(*before), answers(*after), "images", "the old one")
    assert verdict["result"] == result
    assert f"to {50 * (after[0] / 180 + after[1] / 20):.1f} %" in verdict["text"]


def test_cross_validation_counts_the_changed_images_as_often_as_the_target_has_them():
    labels = np.arange(30) % 2
    before = np.where(np.arange(30) < 20, 1 - labels, labels)
    verdict = by_cross_validation(np.stack([labels, before, labels]), 0.1, "")
    assert (verdict["result"], verdict["gain"]) == ("helped", 10)
    assert by_cross_validation(np.stack([labels] * 3), 0.1, "")["result"] == "unclear"
