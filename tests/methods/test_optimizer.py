import keras
import numpy as np
import pytest

import keras_vda as vda
from tests.samples import tiny_backbone


@pytest.mark.parametrize("nesterov", [True, False])
def test_it_steps_as_pytorch_does_with_a_rate_for_each_group(nesterov):
    network = vda.Classifier(tiny_backbone(), 3, bottleneck=4)
    variables = [network.backbone.trainable_weights[0], network.head.trainable_weights[0]]
    values = [variable.numpy().astype(float) for variable in variables]
    velocities = [0, 0]
    optimizer = vda.PaperSGD(0.1, nesterov=nesterov, coupled_decay=0.05, backbone_rate=0.2)
    rng = np.random.default_rng(0)
    for _ in range(3):
        gradients = [rng.normal(size=value.shape).astype("float32") for value in values]
        optimizer.apply(gradients, variables)
        for i, rate in enumerate([0.02, 0.1]):
            gradient = gradients[i] + 0.05 * values[i]
            velocities[i] = 0.9 * velocities[i] + gradient
            values[i] -= rate * (gradient + 0.9 * velocities[i] if nesterov else velocities[i])
    for variable, value in zip(variables, values, strict=True):
        np.testing.assert_allclose(variable.numpy(), value, atol=1e-6)


def test_clipping_limits_the_joint_norm():
    variables = [keras.Variable(0.0), keras.Variable(0.0)]
    optimizer = vda.PaperSGD(1.0, momentum=0.0, clip_norm=1.0)
    optimizer.apply([np.float32(3), np.float32(4)], variables)
    assert [float(variable.numpy()) for variable in variables] == pytest.approx([-0.6, -0.8])


def test_the_schedule():
    assert float(vda.InversePowerDecay(0.01)(15_000)) == pytest.approx(0.01 / 8)


@pytest.mark.skipif(keras.backend.backend() != "torch", reason="the others compile their step")
def test_on_torch_it_updates_all_weights_at_once_and_as_torch_does(monkeypatch):
    import torch

    monkeypatch.setattr(keras.optimizers.SGD, "update_step", None)  # the way of one at a time
    rng = np.random.default_rng(0)
    variables = [keras.Variable(rng.normal(size=size).astype("float32")) for size in (3, 4)]
    variables[0].in_backbone = True
    twins = [torch.tensor(variable.numpy()) for variable in variables]
    groups = [{"params": twins[:1], "lr": 0.01}, {"params": twins[1:]}]
    reference = torch.optim.SGD(groups, 0.1, momentum=0.9, weight_decay=0.05, nesterov=True)
    optimizer = vda.PaperSGD(0.1, coupled_decay=0.05, clip_norm=1.0)
    for _ in range(4):
        for twin in twins:
            twin.grad = torch.tensor(rng.normal(size=twin.shape), dtype=torch.float32)
        optimizer.apply([twin.grad for twin in twins], variables)
        torch.nn.utils.clip_grad_norm_(twins, 1.0)
        reference.step()
    for variable, twin in zip(variables, twins, strict=True):
        np.testing.assert_allclose(variable.numpy(), twin.numpy(), atol=1e-6)
