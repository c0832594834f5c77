#!/usr/bin/env bash
# wheel_test.sh DIST VENVS PYTHON...: installs the wheel as a user would, alone and then beside
# PyPI's faiss-cpu. VENVS/0 also gets Ray, for the tests that follow.
set -euo pipefail
here=$(dirname "$0") wheel=$(echo "$1"/faiss_aps-*.whl) venvs=$2
shift 2
unset PYTHONPATH LD_LIBRARY_PATH
rm -rf "$venvs"

count=0
for python in "$@"; do
  if ! "$python" -c 'import ensurepip, sys; assert sys.version_info >= (3, 11)' 2>/dev/null; then
    echo "Skipped $python: it is older than 3.11, or cannot make virtual environments"
    continue
  fi
  venv=$venvs/$count
  install() { "$venv/bin/pip" install --quiet --no-compile --disable-pip-version-check "$@"; }
  "$python" -m venv "$venv"
  install "$wheel"
  "$venv/bin/python" "$here/../../examples/first_search.py"
  install faiss-cpu pytest
  "$venv/bin/python" -m pytest -q -p no:cacheprovider "$here/wheel" "$here/test_like_faiss.py"
  if ((count++ == 0)); then install "$wheel[ray]"; fi
done
((count > 0))
