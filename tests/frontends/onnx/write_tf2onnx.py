"""Writes tf2onnx_unet.onnx beside this file. It needs tensorflow 2.15 and tf2onnx 1.16."""

from pathlib import Path

import numpy as np
import tensorflow as tf
import tf2onnx
from tensorflow.keras import layers


def block(x, width, strides=1):
    x = layers.Conv2D(width, 3, strides, "same", use_bias=False)(x)
    return layers.ReLU()(layers.BatchNormalization()(x))


def unet():
    image = layers.Input((None, None, 3), name="image")
    full = block(image, 4)
    half = block(full, 8, strides=2)
    quarter = layers.MaxPooling2D(3, 2, "same")(half)
    quarter = layers.DepthwiseConv2D(3, padding="same", activation="swish")(quarter)
    gate = layers.Dense(8, "sigmoid")(layers.GlobalAveragePooling2D(keepdims=True)(quarter))
    eighth = layers.AveragePooling2D(3, 2, "same")(quarter * gate)
    x = layers.Conv2DTranspose(8, 3, 2, "same")(eighth) + quarter
    x = block(layers.Concatenate()([layers.UpSampling2D(interpolation="bilinear")(x), half]), 8)
    x = block(layers.Concatenate()([layers.UpSampling2D()(x), full]), 4)
    x = tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]], "REFLECT")
    return tf.keras.Model(image, layers.Conv2D(3, 3, activation="softmax", name="classes")(x))


if __name__ == "__main__":
    model, rng = unet(), np.random.default_rng(0)
    for weight in model.weights:
        if "variance" in weight.name or "gamma" in weight.name:
            weight.assign(rng.uniform(0.6, 1.4, weight.shape))
        else:
            spread = (2 / np.prod(weight.shape[:-1])) ** 0.5 if weight.shape.rank > 1 else 0.2
            weight.assign(rng.normal(0, spread, weight.shape))
    path = Path(__file__).with_name("tf2onnx_unet.onnx")
    tf2onnx.convert.from_keras(model, opset=15, output_path=str(path))
