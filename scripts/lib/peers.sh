# shellcheck shell=bash

# The benchmarks' main peers are oneDNN 3 and onnxruntime, which conda-forge has and Debian 12 lacks.
# CMake is given EGG_PEERS, which may also name a prefix of your own.
provide_peers() {
  local folder=${root:?}/build/peers
  [[ -z ${EGG_PEERS:-} ]] || return 0
  # oneDNN's OpenMP build shares egg's threads. onnxruntime's other builds need CUDA.
  provide_peer oneDNN "$folder" dnnl.hpp 'onednn=3.*=omp*'
  provide_peer onnxruntime "$folder" onnxruntime 'onnxruntime-cpp=*=*cpu'
  if [[ -d $folder/include ]]; then export EGG_PEERS=$folder; fi
}

# provide_peer NAME FOLDER HEADER PACKAGE
provide_peer() {
  local name=$1 folder=$2 header=$3 package=$4 action=create
  [[ ! -e $folder/include/$header ]] || return 0
  if ! has_command micromamba; then
    say "micromamba is missing, so $name is compared only if it is installed already"
    return 0
  fi
  if [[ -d $folder/conda-meta ]]; then action=install; fi
  say "installing $name in ${folder#"$root"/} with micromamba"
  micromamba "$action" --yes --quiet --prefix "$folder" --channel conda-forge "$package" >/dev/null ||
    say "micromamba failed, so $name is compared only if it is installed already"
}
