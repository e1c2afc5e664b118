# shellcheck shell=bash

# Puts on the PATH the programs that read CUDA's machine code.
provide_cuda_tools() {
  has_command nvcc || fail "nvcc is not on the PATH: install the CUDA toolkit"
  local tools
  tools=$(build_folder gpu-code)/tools
  PATH=$PATH:$tools/bin
  if has_command cuobjdump && has_command nvdisasm; then return; fi
  has_command micromamba || fail "put the CUDA toolkit's cuobjdump and nvdisasm on the PATH"
  say "installing cuobjdump and nvdisasm from conda-forge into $tools"
  micromamba create -q -y -p "$tools" -c conda-forge cuda-cuobjdump cuda-nvdisasm >&2
}
