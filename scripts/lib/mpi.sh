# shellcheck shell=bash

# The tests that kill ranks need Open MPI 5, which conda-forge has and Debian 12 lacks. CMake reads
# MPI_HOME, which may also name an MPI of your own.
provide_mpi() {
  local folder=${root:?}/build/openmpi
  [[ -z ${MPI_HOME:-} ]] || return 0
  if [[ ! -x $folder/bin/mpiexec ]] && has_command micromamba; then
    say "installing Open MPI 5 in ${folder#"$root"/} with micromamba"
    micromamba create --yes --quiet --prefix "$folder" --channel conda-forge openmpi=5 >/dev/null ||
      say "micromamba failed"
  fi
  if [[ -x $folder/bin/mpiexec ]]; then
    export MPI_HOME=$folder
  else
    say "using the system's MPI; before Open MPI 5, the tests that kill ranks are skipped"
    need libopenmpi-dev openmpi-bin
  fi
}
