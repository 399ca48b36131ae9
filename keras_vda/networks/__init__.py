"""Pretrained backbones, the papers' classifier and the discriminators."""

from keras_vda.networks.backbones import BACKBONES, load_backbone
from keras_vda.networks.classifier import Classifier
from keras_vda.networks.heads import build_discriminator, build_head

__all__ = ["BACKBONES", "Classifier", "build_discriminator", "build_head", "load_backbone"]
