import tensorflow as tf

import opbook

opbook.to_tensorflow(opbook.build(".").roi_align)  # This comes first.
model = tf.saved_model.load("saved_model")
print(model.serve(tf.fill((1, 8, 8, 1), 2.0)).numpy().round(2))  # [[7.]]
