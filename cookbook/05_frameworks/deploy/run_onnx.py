import numpy as np
import onnxruntime

options = onnxruntime.SessionOptions()
options.register_custom_ops_library("./roi_ops.so")
session = onnxruntime.InferenceSession("features.onnx", options)

image = np.ones((1, 2, 20, 30), np.float32) * np.sqrt([[[3]], [[12]]], dtype=np.float32)
boxes = np.array([[0, 1, 1, 6, 5]] * 7, np.float32)
(features,) = session.run(None, {"image": image, "boxes": boxes})
print(features.shape, features[0].round())  # (7, 2) [ 27. 108.]
