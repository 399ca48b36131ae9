import numpy as np
import pytest

from keras_vda.networks import hub, load_backbone
from keras_vda.networks.backbones import BACKBONES


def in_plain_torch(pixels):
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file

    weights = load_file(hub.fetch(BACKBONES["mobilenetv2"]) / hub.WEIGHTS)

    def unit(x, conv, norm, stride=1):
        kernel = weights[f"{conv}.weight"]
        padding, groups = kernel.shape[-1] // 2, x.shape[1] // kernel.shape[1]
        x = torch.conv2d(x, kernel, None, stride, padding, 1, groups)
        names = ("running_mean", "running_var", "weight", "bias")
        return torch.nn.functional.batch_norm(x, *(weights[f"{norm}.{name}"] for name in names))

    x = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    x = unit(torch.tensor(x).float().permute(0, 3, 1, 2), "conv_stem", "bn1", 2).clip(0, 6)
    x = unit(x, "blocks.0.0.conv_dw", "blocks.0.0.bn1").clip(0, 6)
    x = unit(x, "blocks.0.0.conv_pw", "blocks.0.0.bn2")
    means = {}
    for block in sorted({name[:10] for name in weights if "conv_pwl" in name}):
        stride = 2 if block[-3:] in ("1.0", "2.0", "3.0", "5.0") else 1
        y = unit(x, f"{block}.conv_pw", f"{block}.bn1").clip(0, 6)
        y = unit(y, f"{block}.conv_dw", f"{block}.bn2", stride).clip(0, 6)
        y = unit(y, f"{block}.conv_pwl", f"{block}.bn3")
        x = y if block.endswith("0") else x + y
        means[block[7]] = x.mean((2, 3))
    last = unit(x, "conv_head", "bn2").clip(0, 6).mean((2, 3))
    return np.hstack([*(means[stage] for stage in "3456"), last])


@pytest.mark.once
def test_mobilenet_gives_what_torch_gives():
    pixels = np.random.default_rng(0).uniform(0, 255, (2, 72, 72, 3)).astype("float32")
    features = load_backbone("mobilenetv2", 72).predict_on_batch(pixels)
    assert features.shape == (2, 1920) and features.std() > 0.05
    np.testing.assert_allclose(features, in_plain_torch(pixels), atol=1e-3)
