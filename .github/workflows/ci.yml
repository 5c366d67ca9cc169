name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      # With no engine running, the testbed starts its own, which has gVisor. Some tests need root for more engines.
      - run: sudo systemctl stop docker.socket docker.service
      - run: sudo env "PATH=$PATH" make test

  conformance:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      SUITE: .testbed/suite
    steps:
      - name: Require the suite's location
        if: ${{ !vars.UHP_SUITE_REPOSITORY }}
        run: |
          echo "::error::Set the repository variable UHP_SUITE_REPOSITORY. See docs/conformance.md."
          exit 1
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/checkout@v4
        with:
          repository: ${{ vars.UHP_SUITE_REPOSITORY }}
          ref: ${{ vars.UHP_SUITE_REF }}
          path: ${{ env.SUITE }}
          persist-credentials: false
      # Editable, because some editions find their schema only in their source tree.
      - name: Install the suite
        run: |
          python3 -m venv "$SUITE/venv"
          "$SUITE/venv/bin/pip" install --editable "$SUITE/protocol/conformance[fixture]"
      - run: make conformance-dind ARGS="--suite $SUITE/venv/bin/uhp-conformance"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: conformance-reports
          path: reports/
