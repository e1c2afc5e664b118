name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - name: Build with Vulkan, for lavapipe
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install -y glslc libvulkan-dev spirv-cross mesa-vulkan-drivers vulkan-validationlayers
          scripts/build --all egg-test-programs
      - name: Test
        run: scripts/test
      - name: Build Metal, and compile its shaders with Apple's compiler
        if: runner.os == 'macOS'
        run: |
          brew install shaderc spirv-cross
          cmake --preset release -DEGG_METAL=ON
          scripts/build egg
          for shader in build/gpu/shaders/*.metal; do
            xcrun -sdk macosx metal -std=metal3.0 -c "$shader" -o "$shader.air"
          done
