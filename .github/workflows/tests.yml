name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  all:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - name: Make room for the toolchains
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /opt/ghc /opt/hostedtoolcache
      # The rigs install Debian's packages, and make namespaces and mounts.
      - run: docker run --rm --privileged -e CI=true -v "$PWD:/repo" -w /repo python:3.11-bookworm bash .ci/run
