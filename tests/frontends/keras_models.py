"""Keras models with random weights. This file runs on Keras 2 as well, to write its files.

python tests/frontends/keras_models.py FOLDER
"""

import os
import sys

import numpy as np

os.environ.setdefault("KERAS_BACKEND", "torch")

import keras
from keras import layers as L


def randomised(model):
    """With weights that keep the signal alive, and statistics that aren't 0 and 1."""
    rng = np.random.default_rng(0)
    for weight in model.weights:
        shape = tuple(weight.shape)
        if "variance" in weight.name or "gamma" in weight.name:
            weight.assign(rng.uniform(0.6, 1.2, shape).astype("float32"))
        elif shape:
            spread = (1.5 / np.prod(shape[:-1])) ** 0.5 if shape[1:] else 0.3
            weight.assign(rng.normal(0, spread, shape).astype("float32"))
    return model


def model_of(function, *shapes):
    inputs = [keras.Input(shape) for shape in shapes]
    return randomised(keras.Model(inputs[0] if len(inputs) == 1 else inputs, function(*inputs)))


def block(x, filters):
    x = L.Conv2D(filters, 3, padding="same", use_bias=False)(x)
    return L.Activation("relu")(L.BatchNormalization()(x))


def unet(image):
    """Each way down and up, where odd sizes are cropped to the skip's."""

    def joined(x, skip):
        extra = [(0, (x.shape[axis] or 0) - (skip.shape[axis] or 0)) for axis in (1, 2)]
        return block(L.Concatenate()([L.Cropping2D(extra)(x), skip]), 8)

    first = block(L.Rescaling(1 / 255)(image), 8)
    second = block(L.MaxPooling2D(padding="same")(first), 8)
    third = L.Conv2D(8, 3, strides=2, padding="same", activation="relu")(second)
    x = L.Dropout(0.5)(block(L.AveragePooling2D(2, padding="same")(third), 16))
    x = joined(L.Conv2DTranspose(8, 3, strides=2, padding="same")(x), third)
    x = joined(L.UpSampling2D(interpolation="bilinear")(x), second)
    x = joined(L.UpSampling2D()(x), first)
    return L.Conv2D(4, 1, activation="softmax", name="classes")(x)


def resnet(image, width=8):
    """The pre-activation ResNet of segmentation_models, thinner. Returns strides 2 to 32."""

    def norm(x, **options):
        return L.BatchNormalization(epsilon=2e-5, **options)(x)

    def conv(x, filters, side, stride=1):
        x = L.ZeroPadding2D(side // 2)(x) if side > 1 else x
        return L.Conv2D(filters, side, strides=stride, use_bias=False)(x)

    maps = [L.Activation("relu")(norm(conv(norm(image, scale=False), width, 7, 2)))]
    x = L.MaxPooling2D(3, strides=2)(L.ZeroPadding2D(1)(maps[0]))
    for stage in range(4):
        filters, stride = width << stage, 2 if stage else 1
        for unit in range(2):
            y = L.Activation("relu")(norm(x))
            if unit == 0:
                maps += [y] if stage else []
                x = conv(y, filters, 1, stride)
            y = conv(y, filters, 3, 1 if unit else stride)
            x = L.Add()([conv(L.Activation("relu")(norm(y)), filters, 3), x])
    return [*maps, L.Activation("relu")(norm(x))]


def resnet_unet(image):
    *skips, x = resnet(image)
    for filters in (32, 16, 16, 8, 8):
        x = L.UpSampling2D()(x)
        x = L.Concatenate()([x, skips.pop()]) if skips else x
        x = block(block(x, filters), filters)
    return L.Activation("sigmoid")(L.Conv2D(1, 3, padding="same")(x))


def resnet_fpn(image):
    *skips, x = resnet(image)
    levels = []
    for factor in (8, 4, 2, 1):
        x = x if x.shape[-1] == 16 else L.Conv2D(16, 1)(x)
        x = L.Add()([L.UpSampling2D()(x), L.Conv2D(16, 1)(skips.pop())])
        level = block(block(x, 8), 8)
        levels.insert(0, L.UpSampling2D(factor)(level) if factor > 1 else level)
    x = block(L.SpatialDropout2D(0.2)(L.Concatenate()(levels)), 8)
    x = L.UpSampling2D(interpolation="bilinear")(x)
    return L.Activation("softmax")(L.Conv2D(4, 3, padding="same")(x))


def tangle(left, right):
    """Nested models, of which one is partly frozen and called twice, and arithmetic on tensors."""
    frozen = L.Conv2D(4, 3, padding="same", trainable=False)
    inner = model_of(lambda x: [block(frozen(x), 4), x * 2.0], (None, None, 3))
    head = keras.Sequential(
        [
            L.DepthwiseConv2D(3, depth_multiplier=2, activation="hard_sigmoid"),
            L.BatchNormalization(),
            L.Conv2DTranspose(2, 3, strides=2, padding="same"),
            L.UpSampling2D(interpolation="bilinear"),
            L.LeakyReLU(0.1),
        ]
    )
    (a, doubled), (b, _) = inner(left), inner(right)
    shared = L.Conv2D(4, 1)
    return [head(1.0 - (shared(a) + shared(b)) / 3.0), doubled, b]


if __name__ == "__main__":
    model = model_of(tangle, (7, 9, 3), (7, 9, 3))
    inputs = list(np.random.default_rng(0).normal(size=(2, 1, 7, 9, 3)).astype("float32"))
    np.savez(f"{sys.argv[1]}/keras2.npz", *inputs, *model.predict(inputs))
    for ending in ("h5", "keras"):
        model.save(f"{sys.argv[1]}/keras2.{ending}")
