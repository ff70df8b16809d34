name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  nox:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        task:
          [cookbook, docs site, lint, packaging, oracle, frameworks, gpu_simulated, torches, pythons-3.11,
           pythons-3.15, sanitizers, false_alarms, shipped_bugs, tensorflow, manylinux, arm]
    env:
      TASK: ${{ matrix.task }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          # The last is the default. MXNet needs it.
          python-version: |
            3.15
            3.11
      - if: matrix.task == 'frameworks'
        uses: mamba-org/setup-micromamba@v2
      - if: matrix.task == 'arm'
        run: |
          sudo apt-get update
          sudo apt-get install -y qemu-user-static g++-aarch64-linux-gnu mmdebstrap debian-archive-keyring
      - run: ./nox -s $TASK
