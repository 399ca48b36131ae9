"""Small trees in the layouts of the benchmarks whose images are not at hand."""

from dataclasses import replace

import numpy as np
from PIL import Image

from keras_vda.data.benchmarks.catalogue import DOMAINNET, OFFICE_HOME, VISDA

HOME_CLASSES = ["Alarm_Clock", "Backpack", "Fork", "TV", "Table"]
VISDA_CLASSES = ["aeroplane", "bicycle", "train"]  # the last is also the name of a domain
DOMAINNET_CLASSES = ["aircraft_carrier", "zebra", "The_Eiffel_Tower", "t-shirt"]  # not sorted
SMALL = {
    each.name: each
    for each in (
        replace(OFFICE_HOME, sizes=dict.fromkeys(OFFICE_HOME.sizes, 10), partial_classes=(0, 1, 2)),
        replace(VISDA, sizes={"train": 6, "validation": 12}),
        replace(
            DOMAINNET,
            sizes=dict.fromkeys(DOMAINNET.sizes, 8) | {"painting": 6},
            test_sizes=dict.fromkeys(DOMAINNET.sizes, 4) | {"painting": 3},
        ),
    )
}


def picture(file, label):
    file.parent.mkdir(parents=True, exist_ok=True)
    color = np.random.default_rng(label).uniform(30, 220, 3)
    noise = np.random.default_rng(list("/".join(file.parts[-3:]).encode())).normal(size=(20, 24, 3))
    Image.fromarray((color + 10 * noise).clip(0, 255).astype("uint8")).save(file)


def office_home(folder, real_world="Real World"):
    for domain in ("Art", "Clipart", "Product", real_world):
        for label, name in enumerate(HOME_CLASSES):
            for i in (1, 2):
                picture(folder / domain / name / f"0000{i}.jpg", label)


def visda(folder):
    for domain, suffix, counts in (("train", "png", [2, 2, 2]), ("validation", "jpg", [9, 2, 1])):
        lines = []
        for label, name in enumerate(VISDA_CLASSES):
            for i in range(counts[label]):
                # The one real train looks like a bicycle, so the two accuracies differ.
                looks = 1 if (domain, name) == ("validation", "train") else label
                picture(folder / domain / name / f"{name}_{i}.{suffix}", looks)
                lines.append(f"{name}/{name}_{i}.{suffix} {label}\n")
        (folder / domain / "image_list.txt").write_text("".join(lines))


def domainnet(folder, lists="."):
    (folder / lists).mkdir(parents=True, exist_ok=True)
    for domain in DOMAINNET.sizes:
        for split, numbers, lacking in (("train", (0, 1), 3), ("test", (2,), 1)):
            rows = [
                (f"{domain}/{name}/{domain}_{label + 1:03}_{i:06}.jpg", label)
                for label, name in enumerate(DOMAINNET_CLASSES)
                for i in numbers
                if (domain, label) != ("painting", lacking)
            ]
            for path, label in rows:
                picture(folder / path, label)
            text = "".join(f"{path} {label}\n" for path, label in rows)
            (folder / lists / f"{domain}_{split}.txt").write_text(text)


TREES = {"officehome": office_home, "visda2017": visda, "domainnet": domainnet}
