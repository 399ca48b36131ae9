"""SigLIP 2's two towers as KerasHub models, from a Transformers checkpoint.

KerasHub has the architecture, but no converter for these files.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import safetensors
import sentencepiece

from keras_vda.backends.layers import layers_within
from keras_vda.common import Array
from keras_vda.errors import InputError
from keras_vda.networks.hub import WEIGHTS
from keras_vda.networks.positions import resample_table

USUAL_HEADS = 12  # a checkpoint's config leaves out what is as in the base model
END_TOKEN = 1
TEXTS_AT_ONCE = 16


class SigLIP:
    """The checkpoint in a folder that has its config, tokenizer and weights."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._config = json.loads((folder / "config.json").read_bytes())
        self._file: Any = safetensors.safe_open(folder / WEIGHTS, "np")

    def image_tower(self, image_size: int) -> keras.Model:
        """Pixels from −1 to 1 in, one embedding an image out."""
        import keras_hub

        kernel = self._read("vision_model.embeddings.patch_embedding.weight")
        positions = self._read("vision_model.embeddings.position_embedding.weight")
        patch = kernel.shape[-1]
        if image_size < patch:
            raise InputError(f"This backbone needs an --image-size of at least {patch}.")
        positions = resample_table(positions, (image_size // patch) ** 2)
        tower = keras_hub.models.SigLIPVisionEncoder(
            patch, image_shape=(image_size, image_size, 3), name="siglip", **self._sizes("vision")
        )
        bias = self._read("vision_model.embeddings.patch_embedding.bias")
        tower.embedding.patch_embedding.set_weights([kernel.transpose(2, 3, 1, 0), bias])
        tower.embedding.position_embedding.set_weights([positions])
        self._fill_blocks(tower, "vision_model")
        self._fill(tower.post_layer_norm, "vision_model.post_layernorm")

        pool, name = tower.head, "vision_model.head"
        pool.probe.assign(self._read(f"{name}.probe"))
        joined = [self._read(f"{name}.attention.in_proj_{part}") for part in ("weight", "bias")]
        thirds = zip(*(np.split(each, 3) for each in joined), strict=True)
        inner = [each for third in thirds for each in third]
        _assign(pool.attention, inner + self._pair(f"{name}.attention.out_proj"))
        self._fill(pool.layer_norm, f"{name}.layernorm")
        self._fill(pool.mlp, f"{name}.mlp.fc1", f"{name}.mlp.fc2")
        return tower

    def embed(self, texts: Sequence[str]) -> Array:
        """One row for each text. Only their own tokens' embeddings are read, of 800 MB."""
        import keras_hub

        positions = self._read("text_model.embeddings.position_embedding.weight")
        tokens = self.tokenize(texts, len(positions))
        used, renumbered = np.unique(tokens, return_inverse=True)
        table = self._file.get_slice("text_model.embeddings.token_embedding.weight")
        tower = keras_hub.models.SigLIPTextEncoder(
            vocabulary_size=len(used),
            embedding_dim=positions.shape[1],
            max_sequence_length=len(positions),
            projection_dim=len(self._read("text_model.head.bias")),
            **self._sizes("text"),
        )
        rows = np.concatenate([table[token : token + 1] for token in used.tolist()])
        tower.embedding.token_embedding.set_weights([rows])
        tower.embedding.position_embedding.set_weights([positions])
        self._fill_blocks(tower, "text_model")
        self._fill(tower.post_layer_norm, "text_model.final_layer_norm")
        self._fill(tower.head, "text_model.head")
        inputs = {"token_ids": renumbered.reshape(tokens.shape).astype("int32")}
        return tower.predict(inputs, TEXTS_AT_ONCE, verbose=0)

    def tokenize(self, texts: Sequence[str], length: int) -> Array:
        """The last position gives the embedding, so the padding must be that of pretraining."""
        model = (self.folder / "tokenizer.model").read_bytes()
        tokenizer = sentencepiece.SentencePieceProcessor(model_proto=model)
        tokens = np.zeros((len(texts), length), "int32")
        for row, text in zip(tokens, texts, strict=True):
            pieces = [*tokenizer.encode(text.lower().encode(errors="replace")), END_TOKEN]
            if (excess := len(pieces) - length) > 0:
                raise InputError(
                    f"The text {text!r:.100}… is too long for SigLIP 2, which reads {length} "
                    f"tokens. Shorten that class's line in --descriptions by {excess} words."
                )
            row[: len(pieces)] = pieces
        return tokens

    def _sizes(self, tower: str) -> dict[str, int]:
        prefix, names = f"{tower}_model.encoder.layers.", self._file.keys()
        inner, width = self._file.get_slice(f"{prefix}0.mlp.fc1.weight").get_shape()
        return {
            "hidden_dim": width,
            "intermediate_dim": inner,
            "num_layers": sum(n.startswith(prefix) and n.endswith("fc1.bias") for n in names),
            "num_heads": self._config[f"{tower}_config"].get("num_attention_heads", USUAL_HEADS),
        }

    def _fill_blocks(self, tower: keras.Model, prefix: str) -> None:
        for number, block in enumerate(tower.encoder_layers):
            name = f"{prefix}.encoder.layers.{number}"
            projections = (f"{name}.self_attn.{each}_proj" for each in ("q", "k", "v", "out"))
            self._fill(block.self_attn, *projections)
            self._fill(block.layer_norm1, f"{name}.layer_norm1")
            self._fill(block.layer_norm2, f"{name}.layer_norm2")
            self._fill(block.mlp, f"{name}.mlp.fc1", f"{name}.mlp.fc2")

    def _fill(self, layer: keras.Layer, *names: str) -> None:
        _assign(layer, [each for name in names for each in self._pair(name)])

    def _pair(self, name: str) -> list[Array]:
        return [self._read(f"{name}.weight"), self._read(f"{name}.bias")]

    def _read(self, name: str) -> Array:
        return self._file.get_tensor(name)


def is_part_of(backbone: keras.Model) -> bool:
    return any(type(layer).__name__ == "SigLIPVisionEncoder" for layer in layers_within(backbone))


def _assign(layer: keras.Layer, values: list[Array]) -> None:
    """PyTorch keeps a matrix transposed, and an attention's heads side by side."""
    for weight, value in zip(layer.weights, values, strict=True):
        weight.assign(value.T.reshape(weight.shape))
