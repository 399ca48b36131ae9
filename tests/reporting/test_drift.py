import numpy as np
import pytest

from keras_vda.reporting.batch import TargetStatistics

pytestmark = pytest.mark.once


@pytest.mark.parametrize("offset", [0.0, 0.5, 1.0])
def test_drift_is_the_squared_offset_in_variances_whatever_the_classes(offset):
    rng = np.random.default_rng(0)
    means, direction = rng.normal(size=(4, 400)), rng.normal(size=400)

    def images(classes):
        return means[classes] + 0.1 * rng.normal(size=(len(classes), 400))

    usual = TargetStatistics.of(images(np.arange(40) % 4))
    for classes in (np.arange(200) % 4, np.zeros(200, int)):
        drift = usual.drift(images(classes) + 0.1 * offset * direction)
        assert drift == pytest.approx(offset**2, rel=0.2, abs=0.03)
