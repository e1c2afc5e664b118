# shellcheck shell=bash
# `need PACKAGE...` installs what is missing with apt or Homebrew, and elsewhere names it.

has_command() { command -v "$1" >/dev/null; }

has_header() {
  printf '#if !__has_include(<%s>)\n#error\n#endif\n' "$1" |
    "${2:-${CXX:-c++}}" -E -x c++ - >/dev/null 2>&1
}

links_with() { "${CXX:-c++}" -x c++ - "-l$1" -o /dev/null <<<'int main() {}' 2>/dev/null; }

# Looks for the thing and not for the package, so that a copy from any source will do.
is_present() {
  case $1 in
    g++) has_command "${CXX:-c++}" ;;
    g++-aarch64-linux-gnu) has_command aarch64-linux-gnu-g++ ;;
    ninja-build) has_command ninja ;;
    qemu-user) has_command qemu-aarch64 ;;
    bochsbios) [[ -e /usr/share/bochs/BIOS-bochs-latest ]] ;;
    bochs-term) compgen -G '/usr/lib/*/bochs/plugins/libbx_term*' >/dev/null ;;
    vgabios) [[ -d /usr/share/vgabios ]] ;;
    python3-venv) python3 -c 'import ensurepip' 2>/dev/null ;;
    python3-dev) [[ -f $(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h ]] ;;
    ca-certificates) [[ -s /etc/ssl/certs/ca-certificates.crt ]] || ! has_command apt-get ;;
    doctest-dev) has_header doctest/doctest.h ;;
    libbenchmark-dev) has_header benchmark/benchmark.h ;;
    libboost-context-dev) has_header boost/context/fiber.hpp && links_with boost_context ;;
    libcli11-dev) has_header CLI/CLI.hpp ;;
    libfmt-dev) has_header fmt/format.h ;;
    libtomlplusplus-dev) has_header toml++/toml.h ;;
    libamdhip64-dev) has_header hip/hip_runtime.h || [[ -d /opt/rocm ]] ;;
    rocm-device-libs) compgen -G '/usr/lib/*/amdgcn' >/dev/null || [[ -d /opt/rocm ]] ;;
    libomp-22-dev) has_header omp.h clang++-22 ;;
    libclang-rt-22-dev) compgen -G "$(clang++-22 --print-runtime-dir 2>/dev/null)/../*/*fuzzer*" >/dev/null ;;
    libopenmpi-dev) has_command mpicxx ;;
    openmpi-bin) has_command mpiexec ;;
    libpcre2-dev) has_header pcre2.h ;;
    libutf8proc-dev) has_header utf8proc.h ;;
    libvulkan-dev) has_header vulkan/vulkan_core.h ;;
    mesa-vulkan-drivers) compgen -G '/usr/share/vulkan/icd.d/lvp_icd*' >/dev/null ;;
    vulkan-validationlayers) compgen -G '/usr/share/vulkan/explicit_layer.d/*validation*' >/dev/null ;;
    libxsimd-dev) has_header xsimd/xsimd.hpp ;;
    libzstd-dev) has_header zstd.h ;;
    nlohmann-json3-dev) has_header nlohmann/json.hpp ;;
    *) has_command "$1" ;;
  esac
}

has_homebrew() { has_command brew && ! has_command apt-get; }

# Nothing for what comes with the system.
formula_of() {
  case $1 in
    g++) echo libomp ;;
    ca-certificates | python3-venv | python3-dev) ;;
    ninja-build) echo ninja ;;
    glslc) echo shaderc ;;
    libbenchmark-dev) echo google-benchmark ;;
    libboost-context-dev) echo boost ;;
    libopenmpi-dev | openmpi-bin) echo open-mpi ;;
    nlohmann-json3-dev) echo nlohmann-json ;;
    *-dev) sed -E 's/^(lib)?(.*)-dev$/\2/' <<<"$1" ;;
    *) echo "$1" ;;
  esac
}

need_from_homebrew() {
  local package formula
  for package; do
    formula=$(formula_of "$package")
    if [[ -z $formula ]] || brew list --formula "$formula" &>/dev/null; then continue; fi
    say "installing $formula with Homebrew"
    brew install "$formula" >&2 || fail "could not install $formula: install it, then run this again"
  done
  # Homebrew keeps OpenMP out of its own prefix.
  CMAKE_PREFIX_PATH=$(brew --prefix):$(brew --prefix libomp)${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}
  export CMAKE_PREFIX_PATH
}

need() {
  if has_homebrew; then
    need_from_homebrew "$@"
    return
  fi
  local package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  for package; do is_present "$package" || missing+=("$package"); done
  ((${#missing[@]} > 0)) || return 0

  if ! has_command apt-get; then
    say "not found, by Debian's names: ${missing[*]}"
    # CMake may yet find a library in a prefix that the compiler does not search.
    for package in "${missing[@]}"; do
      [[ $package == *-dev ]] || fail "install this system's equivalents, then run this again"
    done
    return 0
  fi

  if ((EUID != 0)); then
    has_command sudo || fail "packages are missing: as root, run apt-get install ${missing[*]}"
    apt=(sudo "${apt[@]}")
  fi
  say "installing ${missing[*]} with apt-get"
  # One unreachable source fails the update, though the others may hold all that is needed.
  "${apt[@]}" update >&2 || say "apt-get update failed; trying the lists at hand"
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >&2 ||
    fail "could not install ${missing[*]}: install them, then run this again"
}
