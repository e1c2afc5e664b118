# shellcheck shell=bash
# What a build needs on a machine where nothing can be installed.

libraries=${root:?}/build/gpu-libraries

# Unpacks egg's libraries, glslc and Vulkan's loader from this system's packages.
pack_libraries() {
  has_command apt-get || fail "--pack needs apt: put egg's libraries under $libraries/usr by hand"
  local archive shared fresh=$libraries.new
  local packages=(libxsimd-dev libzstd-dev nlohmann-json3-dev libcli11-dev libfmt-dev libpcre2-dev
    libtomlplusplus-dev libutf8proc-dev
    doctest-dev libbenchmark-dev glslc libvulkan-dev libvulkan1)
  # NVIDIA's Vulkan driver opens these, even without a display.
  packages+=(libegl1 libglvnd0 libopengl0 libgl1 libglx0 libgles2)
  mapfile -t shared < <(apt-cache depends --important "${packages[@]}" |
    sed -n -E 's/^ +Depends: (lib(fmt|benchmark|shaderc).*)/\1/p')
  # Boost's packages have its version in their names.
  local boost
  boost=$(apt-cache depends libboost-context-dev | sed -n -E 's/^ +Depends: libboost-context(.*)-dev$/\1/p')
  packages+=("libboost$boost-dev" "libboost-context$boost-dev" "libboost-context$boost.0")
  rm -rf "$fresh"
  mkdir -p "$fresh"
  (cd "$fresh" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download "${packages[@]}" "${shared[@]}") ||
    fail "could not download the packages: run apt-get update, then this again"
  for archive in "$fresh"/*.deb; do
    dpkg-deb --extract "$archive" "$fresh"
    rm "$archive"
  done
  rm -rf "$fresh"/usr/share/{doc,man,vulkan} "$fresh"/usr/include/vulkan/*.hpp \
    "$fresh"/usr/lib/*/libpcre2-{16,32,posix}.*
  # Boost's headers are over 100 MiB, of which Boost.Context includes only these.
  find "$fresh/usr/include/boost" -mindepth 1 -maxdepth 1 -regextype posix-extended \
    ! -regex '.*/(assert|config|context|core|cstdint|current_function|detail|intrusive_ptr|predef|smart_ptr|version)(\.h|\.hpp)?' \
    -exec rm -r {} +
  # These are linked statically. On LD_LIBRARY_PATH they would replace the newer copies that the
  # machine's own compiler and grep use.
  rm -f "$fresh"/usr/lib/*/lib{zstd,pcre2-*,utf8proc}.so
  # Debian's doctest names /usr wherever it is unpacked.
  # shellcheck disable=SC2016
  sed -i 's|^set(_IMPORT_PREFIX "/usr")|set(_IMPORT_PREFIX "${CMAKE_CURRENT_LIST_DIR}/../../..")|' \
    "$fresh"/usr/lib/cmake/doctest/doctestTargets.cmake
  rm -rf "$libraries"
  mv "$fresh" "$libraries"
  say "left $(du -sh "$libraries" | cut -f1) in $libraries"
}

# add_library_path FOLDER
add_library_path() { export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$1; }

use_packed_libraries() {
  [[ -d $libraries ]] || return 0
  export CMAKE_PREFIX_PATH=$libraries/usr${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}
  add_library_path "$libraries/usr/lib/$(uname -m)-linux-gnu"
}

# CMake does not look for a compiler whose name ends in its version.
choose_compiler() {
  if [[ -n ${CXX:-} ]] || has_command c++ || has_command g++; then return; fi
  CXX=$(compgen -c g++- | grep -E '^g\+\+-[0-9]+$' | sort -V | tail -n 1) || true
  export CXX
}

# Prints the prefix of each cuBLASLt among python3's packages, where PyTorch installs one.
cublaslt_wheels() {
  python3 - 2>/dev/null <<'END' || true
import pathlib, nvidia
for folder in nvidia.__path__:
    for library in pathlib.Path(folder).glob("*/lib/libcublasLt.so.*"):
        print(library.parents[1])
END
}

# A program that was built on another machine looks for cuBLASLt where that machine had it.
use_local_cublaslt() {
  local prefix
  if has_command nvcc; then add_library_path "$(dirname "$(realpath "$(command -v nvcc)")")/../lib64"; fi
  while read -r prefix; do add_library_path "$prefix/lib"; done < <(cublaslt_wheels)
}
