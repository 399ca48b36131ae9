"""The papers' input in plain PyTorch: Pillow in loader workers, and bytes until the device."""

import itertools
import math
import random
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, RandomSampler

from speed.workload import CLASSES, CORES, IMAGE_SIZE, Workload

RESIZED = 256
View = Callable[[Image.Image], Image.Image]


def square(image: Image.Image) -> Image.Image:
    return image.resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.BICUBIC)


def random_crop(image: Image.Image, width: int = IMAGE_SIZE, height: int = IMAGE_SIZE) -> Any:
    left, top = random.randint(0, RESIZED - width), random.randint(0, RESIZED - height)
    image = image.resize((RESIZED, RESIZED), Image.Resampling.BILINEAR)
    image = image.crop((left, top, left + width, top + height))
    return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if random.random() < 0.5 else image


def random_resized_crop(image: Image.Image) -> Image.Image:
    area, aspect = random.uniform(0.08, 1) * RESIZED**2, (4 / 3) ** random.uniform(-1, 1)
    sides = (min(RESIZED, round(math.sqrt(area * ratio))) for ratio in (aspect, 1 / aspect))
    return random_crop(image, *sides).resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.BILINEAR)


class Files(Dataset):
    def __init__(self, paths: list[Path], view: View) -> None:
        self.paths, self.view = paths, view

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        with Image.open(self.paths[index]) as image:
            return np.array(self.view(image.convert("RGB"))), index % CLASSES


def in_order(paths: list[Path], batch_size: int) -> DataLoader:
    return _loader(Files(paths, square), batch_size, CORES, persistent_workers=True)


def paired(work: Workload, batch_size: int, view: View) -> Iterator[tuple[Any, Any, Any]]:
    """Source pixels, their labels and target pixels, without end."""
    sides = []
    for domain in ("source", "target"):
        files = Files(work.paths(domain), view)
        endless = RandomSampler(files, num_samples=10**9)
        sides.append(iter(_loader(files, batch_size, max(1, CORES // 2), sampler=endless)))
    return itertools.starmap(lambda source, target: (*source, target[0]), zip(*sides, strict=True))


def _loader(files: Files, batch_size: int, workers: int, **options: Any) -> DataLoader:
    pinned = torch.cuda.is_available()
    return DataLoader(files, batch_size, num_workers=workers, pin_memory=pinned, **options)
