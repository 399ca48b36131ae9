"""Decision boundaries on the two moons, with the target turned by 30 degrees."""

from collections.abc import Sequence

import keras
import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import make_moons

from keras_vda.common import Array, Config
from keras_vda.data.feeding.pairing import pair
from keras_vda.methods import Method, create_method
from keras_vda.methods.registry import method_arguments
from keras_vda.networks.heads import batch_norm
from keras_vda.reporting import plots

METHODS = ("source-only", "minent", "mcc", "dann+minent", "dann+mcc")
POINTS = 300
TURN_DEGREES = 30


def two_moons(methods: Sequence[str] = METHODS, steps: int = 1500, seed: int = 0) -> Figure:
    """Trains a shallow network from scratch with each method."""
    (source, labels), (target, truth) = _moons(0, seed), _moons(TURN_DEGREES, seed + 1)
    figure, panels = plots.panels(len(methods), (2.6, 2.7))
    x, y = np.meshgrid(*[np.linspace(-2, 2, 150, dtype="float32")] * 2)
    for axes, name in zip(panels, methods, strict=True):
        model = _trained(name, (source, labels), target, steps, seed)
        plane = model.predict_on_batch(np.c_[x.ravel(), y.ravel()])[:, 1].reshape(x.shape)
        right = (model.predict_on_batch(target).argmax(axis=1) == truth).mean()
        axes.contourf(x, y, plane, [-1, 0.5, 2], colors=["#ece3f3", "#fcf3d4"])
        colors = np.array(["#6b3d91", "#d9a400"])[labels]
        axes.scatter(source[:, 0], source[:, 1], s=5, c=colors, lw=0)
        axes.scatter(target[:, 0], target[:, 1], s=5, color=plots.AFTER, lw=0)
        axes.set(xticks=[], yticks=[], aspect=1, title=f"{name}: {right:.0%}")
    figure.supxlabel("Source classes in purple and yellow; the target, with its accuracy, in blue")
    return figure


def _moons(degrees: float, seed: int) -> tuple[Array, Array]:
    points, labels = make_moons(POINTS, noise=0.08, random_state=seed)
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return ((points - (0.5, 0.25)) @ [[cosine, sine], [-sine, cosine]]).astype("float32"), labels


def _trained(
    name: str, source: tuple[Array, Array], target: Array, steps: int, seed: int
) -> Method:
    keras.utils.set_random_seed(seed)
    hidden = [keras.layers.Dense(32), batch_norm(), keras.layers.ReLU()]
    network = keras.Sequential([keras.Input((2,)), *hidden, keras.layers.Dense(2)])
    scaled: Config = {"ramp_steps": steps, "discriminator_width": 32}
    settings = {key: value for key, value in scaled.items() if key in method_arguments(name)}
    model = create_method(name, network, **settings)
    model.compile(keras.optimizers.Adam(0.01))
    model.fit(pair(source, target, 64, seed=seed), steps_per_epoch=steps, verbose=0)
    return model
