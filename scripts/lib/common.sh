# shellcheck shell=bash
# What every script starts with.

set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)

# Ninja's default is more compilers than cores, which only costs memory.
jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)}
export CMAKE_BUILD_PARALLEL_LEVEL=$jobs
export EGG_PRESET=${EGG_PRESET:-release}

say() { echo "${0##*/}: $*" >&2; }

fail() {
  say "$@"
  exit 1
}

# Whether scripts/check-all was given --brief.
is_brief() { [[ -n ${EGG_BRIEF_CHECKS:-} ]]; }

# Up to a quarter of a compiler's time otherwise goes on page faults and misses of the TLB.
use_huge_pages() { export GLIBC_TUNABLES=glibc.malloc.hugetlb=1:glibc.malloc.top_pad=268435456; }

# The folder that CMakePresets.json gives to a preset.
build_folder() {
  if [[ $1 == release ]]; then echo "$root/build"; else echo "$root/build-$1"; fi
}

# Prints the checkout's files that match the patterns, committed or not, each ended by a zero byte.
checkout_files() {
  local file
  git -C "$root" ls-files -z --cached --others --exclude-standard -- "$@" |
    while IFS= read -r -d '' file; do
      if [[ -e $root/$file ]]; then printf '%s\0' "$file"; fi
    done
}

# Makes a repository of the checkout in a new folder, so that changes not yet committed are tested too.
snapshot_checkout() {
  git init --quiet --initial-branch=main "$1"
  checkout_files . | tar -C "$root" --null -T - -cf - | tar -C "$1" -xf -
  git -C "$1" add --all
  git -C "$1" -c user.name=egg -c user.email=egg@example.invalid -c commit.gpgsign=false \
    commit --quiet --message=Snapshot
}

source "$root/scripts/lib/packages.sh"
