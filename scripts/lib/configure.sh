# shellcheck shell=bash

# shellcheck source-path=SCRIPTDIR
source "${root:?}/scripts/lib/python.sh"

# configure PRESET [benchmarks] [tests] [toolkits]
# Installs what the program and the named parts need, and configures the preset's build folder.
configure() {
  local preset=$1 part
  shift
  # Where Debian's xsimd is too old, CMake downloads one, and needs the certificates to do so.
  local packages=(g++ cmake ninja-build ca-certificates libxsimd-dev libzstd-dev nlohmann-json3-dev
    libpcre2-dev libutf8proc-dev libcli11-dev libfmt-dev libtomlplusplus-dev)
  local options=(--preset "$preset" -DEGG_BUILD_PROGRAM=ON)

  # A part stays on once it has been asked for; until then its packages are not needed.
  if [[ ! -f $(build_folder "$preset")/cmake_install.cmake ]]; then
    options+=(-DEGG_BUILD_BENCHMARKS=OFF -DEGG_BUILD_TESTS=OFF)
  fi
  for part; do
    case $part in
      benchmarks) packages+=(libbenchmark-dev) options+=(-DEGG_BUILD_BENCHMARKS=ON) ;;
      tests) packages+=(doctest-dev libboost-context-dev) options+=(-DEGG_BUILD_TESTS=ON) ;;
    esac
  done
  # The module cannot load into the host's Python if it is built for Arm, or with sanitizers.
  if [[ " $* " == *" tests "* && $preset != neon && $preset != sanitize ]]; then
    if (provide_package_build); then
      options+=(-DEGG_BUILD_PYTHON=ON "-DPython_EXECUTABLE=${venv:?}/bin/python")
    else
      [[ -z ${CI:-} ]] || fail "the Python package cannot be built, and CI may not skip it"
      say "the Python package will be skipped"
      options+=(-DEGG_BUILD_PYTHON=OFF)
    fi
  fi
  if [[ $preset == release || " $* " == *" toolkits "* ]]; then
    if has_command nvcc && { [[ " $* " == *" toolkits "* ]] || nvidia-smi -L &>/dev/null; }; then
      options+=(-DEGG_CUDA=ON)
    fi
    if has_command hipcc && [[ " $* " == *" toolkits "* || -e /dev/kfd ]]; then
      options+=(-DEGG_HIP=ON)
    fi
    if has_command glslc && is_present libvulkan-dev &&
      { [[ " $* " == *" toolkits "* ]] || compgen -G '/dev/dri/render*' >/dev/null; }; then
      options+=(-DEGG_VULKAN=ON)
    fi
  fi
  if [[ -n ${EGG_PEERS:-} ]]; then options+=("-DEGG_PEERS=$EGG_PEERS"); fi
  if is_brief; then
    # HIP's loader stays, since the program's GPU tests reach the executor through it.
    options+=(-DEGG_SPIRV_CROSS=OFF -DEGG_SVE_BITS=256)
    if [[ $(uname) == Linux && $preset != neon ]]; then options+=(-DEGG_HIP=ON -DEGG_HIP_ARCHITECTURES=none); fi
  elif [[ $preset == ci || $preset == UnifiedSource || $preset == neon ]]; then
    options+=(-UEGG_SPIRV_CROSS -UEGG_SVE_BITS)
    has_command hipcc || options+=(-DEGG_HIP=OFF)
  fi
  case $preset in
    clang | UnifiedSource) packages+=(clang-22 libomp-22-dev) ;;
    sanitize) packages+=(glslc libvulkan-dev spirv-cross mesa-vulkan-drivers vulkan-validationlayers) ;;
    neon) packages+=(g++-aarch64-linux-gnu qemu-user) ;;
  esac

  need "${packages[@]}"
  (cd "${root:?}" && CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja} cmake "${options[@]}")
}
