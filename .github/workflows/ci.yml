name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "23 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

# A kernel's entry is named by its sources, versions and processor, so any earlier cache is safe to start from.
env:
  NUMBA_CACHE_DIR: ${{ github.workspace }}/.numba_kernels-cache

jobs:
  everything:
    if: github.event_name != 'schedule'
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - uses: actions/cache@v6
        with:
          path: .numba_kernels-cache/numba_kernels
          key: kernels-everything-${{ github.run_id }}
          restore-keys: kernels-everything-
      - run: .ci/run
        env:
          PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu

  platforms:
    if: github.event_name != 'schedule'
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.10", "3.14"]
        include:
          - { os: ubuntu-latest, python: "3.10", oldest: "numba==0.62.0 numpy==2.0.0" }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/cache@v6
        with:
          path: .numba_kernels-cache/numba_kernels
          key: kernels-${{ matrix.os }}-${{ matrix.python }}-${{ github.run_id }}
          restore-keys: kernels-${{ matrix.os }}-${{ matrix.python }}-
      - run: python -m pip install ".[test]" ${{ matrix.oldest }}
      - run: python -m pytest -q -n auto

  # Shows whether the upper bound on Numba can move.
  numba-pre-release:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.14"
      - run: python -m pip install ".[test]"
      - run: python -m pip install --upgrade --pre numba llvmlite
      - run: python -m pytest -q -n auto
