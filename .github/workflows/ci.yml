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
