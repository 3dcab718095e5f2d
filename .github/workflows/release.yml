# Builds the abi3 and the free-threaded wheels and the sdist, tests each wheel, and publishes them for a tag.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

env:
  ORT_DISABLE_TELEMETRY: "1"

jobs:
  wheels:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel, windows-2025]
        # The first wheel serves every CPython from 3.11 on that has the GIL.
        python: ["3.11", "3.14t"]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - uses: PyO3/maturin-action@v1
        with:
          args: --release --locked --out dist --interpreter ${{ matrix.python }} ${{ runner.os == 'Linux' && '--pgo' || '' }}
          rustup-components: llvm-tools
          manylinux: "2_28"
      - name: Run the demo, and the tests whose peers have wheels for every platform
        shell: bash
        run: |
          python -m pip install dist/*.whl pytest pytest-timeout protobuf
          python examples/demo.py
          python -m pytest tests/codec/test_{bad_messages,envelopes,limits,process,round_trips,views}.py \
            tests/pb2/test_threads.py tests/heavy/shared_by_threads.py
      - name: Run all quick tests
        if: matrix.runner == 'ubuntu-24.04' && matrix.python == '3.11'
        run: |
          python -m pip install 'pip>=25.1'
          python -m pip install --group test
          python -m pytest
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.runner }}-${{ matrix.python }}
          path: dist

  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: PyO3/maturin-action@v1
        with:
          command: sdist
          args: --out dist
      - uses: actions/upload-artifact@v4
        with:
          name: dist-sdist
          path: dist

  publish:
    if: github.ref_type == 'tag'
    needs: [wheels, sdist]
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          pattern: dist-*
          merge-multiple: true
          path: dist
      - uses: pypa/gh-action-pypi-publish@release/v1
