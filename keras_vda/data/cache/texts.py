"""The embeddings of the classes' names, which are computed once and kept on disk."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from keras_vda.common import Array
from keras_vda.data.cache.vectors import VectorFile
from keras_vda.networks.backbones import IMAGE_TEXT, image_text_model, named_parts

PROMPT = "this is a photo of {}."  # SigLIP 2's usual one


def embed_classes(texts: Sequence[str], backbone: str, width: int, cache: Path) -> Array | None:
    """Their embeddings, if the backbone has an image-text model. Each is computed only once."""
    if IMAGE_TEXT not in named_parts(backbone):
        return None
    model, prompts = image_text_model(), [PROMPT.format(t.replace("_", " ")) for t in texts]
    keys = {each: hashlib.sha256(each.encode(errors="replace")).digest() for each in prompts}
    file = VectorFile(cache / f"texts-{model.folder.name}.sqlite", width)
    found = dict(file.intact(list(keys.values())))
    if new := {key: prompt for prompt, key in keys.items() if key not in found}:
        vectors = model.embed(list(new.values()))
        file.add(list(new), vectors)
        found |= dict(zip(new, vectors, strict=True))
    return np.stack([found[keys[prompt]] for prompt in prompts])
