#!/bin/sh
# Run this in the chapter's folder.
set -eu
# [commands]
python deploy/export_onnx.py
opbook build --for onnxruntime --output roi_ops.so
python deploy/run_onnx.py
