"""Extracts the default's two sets of features for a folder, with Transformers in float32."""

import sys
from pathlib import Path

import torch
from transformers import Dinov2Model, SiglipVisionModel

from speed.torch_input import in_order

if __name__ == "__main__":
    networks = [
        Dinov2Model.from_pretrained("facebook/dinov2-small", use_kernels=False),
        SiglipVisionModel.from_pretrained("google/siglip2-base-patch16-224", use_kernels=False),
    ]
    with torch.inference_mode():
        for pixels, _ in in_order(sorted(Path(sys.argv[1]).glob("*/class*/*.jpg")), 16):
            for network in networks:
                network(pixel_values=pixels.permute(0, 3, 1, 2) / 127.5 - 1)
