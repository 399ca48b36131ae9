"""KerasHub's backbones with random weights, so that nothing is downloaded."""

import keras
import keras_hub

from speed.workload import FEATURE_WIDTH, IMAGE_SIZE


def resnet(blocks: tuple[int, ...] = (3, 4, 6, 3)) -> keras.Model:
    """ResNet-50, unless it is made smaller."""
    return _from_pixels(
        keras_hub.models.ResNetBackbone(
            input_conv_filters=[64],
            input_conv_kernel_sizes=[7],
            stackwise_num_filters=[64 * 2**i for i in range(len(blocks))],
            stackwise_num_blocks=list(blocks),
            stackwise_num_strides=[1] + [2] * (len(blocks) - 1),
            block_type="bottleneck_block",
        ),
        keras.layers.GlobalAveragePooling2D(),
    )


def dinov2_small() -> keras.Model:
    return _from_pixels(
        keras_hub.models.DINOV2Backbone(
            patch_size=14,
            num_layers=12,
            hidden_dim=FEATURE_WIDTH,
            num_heads=6,
            intermediate_dim=4 * FEATURE_WIDTH,
            image_shape=(IMAGE_SIZE, IMAGE_SIZE, 3),
            position_embedding_shape=(IMAGE_SIZE, IMAGE_SIZE),
        ),
        lambda tokens: tokens[:, 0],
    )


def _from_pixels(network: keras.Model, pool: keras.Layer) -> keras.Model:
    pixels = keras.Input((IMAGE_SIZE, IMAGE_SIZE, 3))
    scaled = keras.layers.Rescaling(1 / 64, -2.0)(pixels)
    return keras.Model(pixels, pool(network(keras.tree.pack_sequence_as(network.input, [scaled]))))
