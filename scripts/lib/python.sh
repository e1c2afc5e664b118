# shellcheck shell=bash
# Python packages go into a virtual environment, never into the system's interpreter.

venv=${root:?}/build/venv

# venv_install REQUIREMENT...
venv_install() {
  need python3-venv
  if [[ ! -x $venv/bin/pip ]]; then python3 -m venv --system-site-packages "$venv" || return; fi
  say "providing $* in ${venv#"$root"/}"
  "$venv/bin/python" -m pip install --quiet --no-compile --disable-pip-version-check "$@"
}

# venv_has MODULE...
venv_has() {
  "$venv/bin/python" -c 'import importlib.util, sys
sys.exit(not all(map(importlib.util.find_spec, sys.argv[1:])))' "$@" 2>/dev/null
}

provide_package_build() {
  need python3-dev
  venv_has nanobind || venv_install 'nanobind>=3.0,<4'
}

# What the tests of the Python package and its examples import. PyTorch is left to slower checks.
package_test_modules=(numpy pytest gymnasium scikit-learn onnx onnxruntime mpi4py safetensors
  jinja2 tqdm huggingface_hub)

provide_package_tests() {
  venv_has "${package_test_modules[@]/scikit-learn/sklearn}" ||
    venv_install "${package_test_modules[@]}"
}
