name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # The tests run the code of the last release's manual.
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.11
            3.13
      - run: .ci/run

  other-systems:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: pip install ".[test]"
      - run: olearn sweep
      - run: pytest -q -n auto tests/kernel tests/test_engines.py tests/test_run.py tests/test_sweep.py
        if: runner.os == 'macOS'
