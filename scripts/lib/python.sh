# shellcheck shell=bash
# Python packages go into a virtual environment, never into the system's interpreter.

venv=${root:?}/build/venv

# venv_install REQUIREMENT...
venv_install() {
  need python3-venv
  if [[ ! -x $venv/bin/pip ]]; then python3 -m venv --system-site-packages "$venv" || return; fi
  say "providing $* in ${venv#"$root"/}"
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@"
}
