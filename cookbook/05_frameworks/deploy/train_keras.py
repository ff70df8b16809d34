import keras
import numpy as np
import tensorflow as tf

import opbook

roi_align = opbook.to_tensorflow(opbook.build(".").roi_align)


class Crop(keras.layers.Layer):
    """This layer pools one fixed box from each image of the batch."""

    def call(self, images: tf.Tensor) -> tf.Tensor:
        index = tf.cast(tf.range(tf.shape(images)[0]), tf.float32)
        boxes = index[:, None] * [1, 0, 0, 0, 0] + [0, 1, 1, 5, 5]
        return roi_align(tf.transpose(images, [0, 3, 1, 2]), boxes, pooled_size=(1, 1))[:, :, 0, 0]


# The only weights are before the op, so they learn through its gradient.
keras.utils.set_random_seed(0)
model = keras.Sequential([keras.Input((8, 8, 1)), keras.layers.Dense(1), Crop()])
model.compile(keras.optimizers.SGD(0.3), "mse", jit_compile=False)
levels = np.linspace(-1, 1, 64, dtype=np.float32)[:, None]
model.fit(levels[:, None, None] * np.ones((8, 8, 1)), 3 * levels + 1, epochs=30, verbose=0)
model.export("saved_model", verbose=False)
