#!/bin/sh
# Usage: build.sh PYTHON OUTPUT, where that Python has mxnet==2.0.0b1.
set -eu
MXNET=$("$1" -c 'import importlib.util as u; print(u.find_spec("mxnet").submodule_search_locations[0])')

# lib_api.cc has the 30 C functions that mx.library.load insists on finding.
c++ -std=c++17 -shared -fPIC -D_GLIBCXX_USE_CXX11_ABI=0 \
  -DMSHADOW_USE_CBLAS=0 -DMSHADOW_USE_MKL=0 -DMSHADOW_USE_CUDA=0 -DMSHADOW_USE_F16C=0 \
  -isystem "$MXNET/include" quadratic.cc "$MXNET/src/lib_api.cc" \
  -L"$MXNET" -Wl,-rpath,"$MXNET" -lmxnet -o "$2"
