#!/bin/bash
# Tools for the tests of `--device arm64` and of reduced runtimes. qemu and the Arm Python are not among them:
# mobilepack fetches those itself, and the tests cover that.
set -euo pipefail
source "$(dirname "$0")/trixie.inc"

packages=(debian-archive-keyring xz-utils bzip2 git g++ cmake make ninja-build clang-19 lld-19 llvm-19 protobuf-compiler)
[ "$(uname -m)" = aarch64 ] || packages+=(g++-aarch64-linux-gnu)
install_here "${packages[@]}"
