#!/bin/bash
# Chromium for the report's tests; Maven, an APK, unzip and readelf to hold `size` against the vendors' packages.
set -euo pipefail
# shellcheck source=.ci/rigs/trixie.inc
source "$(dirname "$0")/trixie.inc"

install_here chromium fonts-liberation binutils unzip android-framework-res
command -v mvn >/dev/null || install_here maven
