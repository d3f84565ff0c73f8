#!/bin/bash
# Tools for tests/harness and tests/glue on the Android side. Maven fetches the runtimes on first use.
set -euo pipefail
source "$(dirname "$0")/trixie.inc"

install_here aapt android-framework-res apksigner zipalign default-jdk-headless maven gcc libc6-dev iproute2
install_in_trixie adb adbd
