#!/bin/sh
# What "Ship a wheel" shows. Run it as: OPBOOK_CLONE=... sh ship_a_wheel.sh build, and then install.
set -eu

build() {
  # [build]
  opbook new my_ops --from 02_stateful
  python -m pip wheel --wheel-dir wheels ./my_ops "$OPBOOK_CLONE"
  # [/build]
}

install() {
  # [install]
  python -m venv clean
  clean/bin/python -m pip install --no-index --find-links wheels my_ops
  clean/bin/python -I -c "import numpy, my_ops; print(my_ops.nearest_distance(numpy.eye(2), numpy.ones((1, 2))))"
  # [/install]
}

"$1"
