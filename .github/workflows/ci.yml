name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    name: ${{ matrix.command }} (${{ matrix.python }}, ${{ matrix.runner }})
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-latest, python: "3.14", command: scripts/test }
          - { runner: ubuntu-latest, python: "3.15", command: scripts/test }
          - { runner: ubuntu-latest, python: "3.15", command: scripts/sanitize address }
          - { runner: ubuntu-latest, python: "3.14", command: scripts/lint && scripts/tidy && scripts/docs }
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0 # scripts/tidy compares with the last release.
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - run: sudo apt-get update && sudo apt-get install --yes doctest-dev
      - run: ${{ matrix.command }}
