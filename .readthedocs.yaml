version: 2

build:
  os: ubuntu-24.04
  tools:
    python: "3.12"
  jobs:
    install:
      - python -m pip install --upgrade pip
      - python -m pip install ".[plot]" --group docs --group hosts --group nvcc

sphinx:
  configuration: docs/conf.py
  fail_on_warning: true
