# Cross-compiles for 64-bit Arm with Debian's compiler, and runs the tests in QEMU.

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
# GCC otherwise prints notes on calling conventions that changed in its own past releases.
set(CMAKE_CXX_FLAGS_INIT -Wno-psabi)
# This core has no extension beyond NEON, so any newer instruction faults.
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu cortex-a53)

# The host's xsimd and fmt serve as headers only, but Debian files them under its architecture.
list(APPEND CMAKE_PREFIX_PATH /usr/lib/${CMAKE_HOST_SYSTEM_PROCESSOR}-linux-gnu/cmake)
