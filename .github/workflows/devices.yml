# The harnesses on a real Android system and a real iOS system, which no Linux rig can give.
name: devices

on:
  workflow_dispatch:
  push:
    branches: [main]
    paths: [android-harness/**, ios-harness/**, mobilepack/devices/**, mobilepack/glue/**, mobilepack/formats/*/glue.py]

permissions:
  contents: read

env:
  MODEL: timm:mobilenetv3_small_100.lamb_in1k

jobs:
  android-emulator:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - { format: onnx, flavour: Onnx, extras: vision }
          - { format: lite, flavour: Lite, extras: vision }
          - { format: executorch, flavour: Executorch, extras: "vision,executorch" }
          - { format: litert, flavour: Litert, extras: "vision,litert" }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.11" }
      - uses: actions/setup-java@v4
        with: { distribution: temurin, java-version: "17" }
      - uses: gradle/actions/setup-gradle@v4
        with: { gradle-version: "8.14.3" }
      - run: pip install --no-cache-dir ".[${{ matrix.extras }}]"
      - run: python .github/workflows/prepare.py "$MODEL" android ${{ matrix.format }}
      - run: gradle -p android-harness assemble${{ matrix.flavour }}Debug
      - name: Let the emulator use KVM
        run: sudo chown "$USER" /dev/kvm
      - uses: reactivecircus/android-emulator-runner@v2
        with:
          api-level: 35
          arch: x86_64
          script: |
            mobilepack verify dist/bundle --device android
            bash android-harness/run-app.sh android-harness/build/outputs/apk/${{ matrix.format }}/debug/*.apk dist/job dist/result
            mobilepack compare dist/bundle dist/result

  ios-simulator:
    runs-on: macos-15
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        # LibTorch-Lite is left out: its pod has no library for the simulator of an Arm Mac.
        include:
          - { format: coreml, extras: vision }
          - { format: onnx, extras: vision }
          - { format: executorch, extras: "vision,executorch" }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.11" }
      - run: brew install xcodegen
      - run: pip install ".[${{ matrix.extras }}]"
      - run: python .github/workflows/prepare.py "$MODEL" ios ${{ matrix.format }}
      - name: Verify on the newest iPhone simulator
        run: |
          udid=$(xcrun simctl list devices available --json |
            jq -r '[.devices | to_entries | sort_by(.key)[].value[] | select(.name | startswith("iPhone"))][-1].udid')
          mobilepack verify dist/bundle --device "ios:$udid"
      - name: Compile the generated Swift, with its ImageIO part
        if: matrix.format == 'coreml'
        run: xcrun --sdk iphonesimulator swiftc -typecheck -target arm64-apple-ios17.0-simulator dist/bundle/app/swift/*.swift
