"""The same networks in plain PyTorch."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from speed.workload import CLASSES, FEATURE_WIDTH, IMAGE_SIZE


def head(width: int, bottleneck: int) -> nn.Module:
    hidden = [nn.Linear(width, bottleneck), nn.BatchNorm1d(bottleneck), nn.ReLU()]
    return nn.Sequential(*hidden, nn.Linear(bottleneck, CLASSES))


def resnet(blocks: tuple[int, ...] = (3, 4, 6, 3)) -> nn.Module:
    """ResNet-50, unless it is made smaller."""
    layers = [_normalized_conv(3, 64, 7, stride=2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)]
    channels = 64
    for stack, count in enumerate(blocks):
        for block in range(count):
            layers.append(_Bottleneck(channels, 64 * 2**stack, 2 if stack and not block else 1))
            channels = 256 * 2**stack
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def _normalized_conv(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class _Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            _normalized_conv(inputs, width, 1),
            nn.ReLU(True),
            _normalized_conv(width, width, 3, stride),
            nn.ReLU(True),
            _normalized_conv(width, 4 * width, 1),
        )
        fits = inputs == 4 * width
        self.shortcut = nn.Identity() if fits else _normalized_conv(inputs, 4 * width, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return self.residual(x).add_(self.shortcut(x)).relu_()


class DinoV2Small(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, FEATURE_WIDTH, 14, 14)
        self.token = nn.Parameter(torch.randn(1, 1, FEATURE_WIDTH))
        self.positions = nn.Parameter(torch.randn(1 + (IMAGE_SIZE // 14) ** 2, FEATURE_WIDTH))
        self.blocks = nn.Sequential(*(_Block(FEATURE_WIDTH, heads=6) for _ in range(12)))
        self.norm = nn.LayerNorm(FEATURE_WIDTH)

    def forward(self, images: Tensor) -> Tensor:
        patches = self.patches(images).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.token.expand(len(images), -1, -1), patches], dim=1)
        return self.norm(self.blocks(tokens + self.positions)[:, 0])


class _Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_in = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.attention_out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.scales = nn.Parameter(torch.ones(2, width))

    def forward(self, x: Tensor) -> Tensor:
        by_head = self.attention_in(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(*by_head).transpose(1, 2).flatten(2)
        x = x + self.scales[0] * self.attention_out(attended)
        return x + self.scales[1] * self.mlp(x)
