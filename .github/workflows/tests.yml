name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  everything:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # pip cannot install from a shallow clone's URL
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: .ci/run

  platforms:
    strategy:
      fail-fast: false
      matrix:
        system: [windows-latest, macos-latest, ubuntu-24.04-arm]
        python: ["3.11", "3.13"]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: pip install .
      - name: Build a kernel, start workers and train, with nothing else installed
        working-directory: ${{ runner.temp }}
        run: |
          vecgpu doctor
          python "$GITHUB_WORKSPACE/tests/installed.py" "$GITHUB_WORKSPACE"
      - run: pip install ".[torch]" -r tests/platforms-requirements.txt
      - run: python -m pytest -n auto @tests/platforms.txt
        env:
          OMP_NUM_THREADS: 1
