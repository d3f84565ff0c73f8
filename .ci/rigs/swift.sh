#!/bin/bash
# A real Swift compiler for tests/harness and tests/glue (2.8 GB).
set -euo pipefail
source "$(dirname "$0")/trixie.inc"

install_here g++
install_in_trixie swiftlang swiftlang-dev libc6-dev libstdc++-14-dev
