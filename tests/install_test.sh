#!/usr/bin/env bash
# Installs, moves the prefix, and uses it from outside the checkout.
set -euo pipefail
cmake=$1 build=$2 examples=$3 compiler=$4
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
prefix=$work/moved

"$cmake" --install "$build" --prefix "$work/first" >/dev/null 2>"$work/warnings"
diff /dev/null "$work/warnings"
mv "$work/first" "$prefix"
cp -r "$examples" "$work/examples"
"$cmake" -S "$work/examples" -B "$work/build" -DCMAKE_PREFIX_PATH="$prefix" -DCMAKE_CXX_COMPILER="$compiler"
"$cmake" --build "$work/build" --target first_search
"$work/build/first_search"
"$prefix/bin/faiss-aps" eval demo --rows 5000

if [[ -d $prefix/lib/faiss_aps/private ]]; then
  FAISS_APS_PREFIX=$prefix python -m pytest -q -p no:cacheprovider "$(dirname "$0")/capi/test_installed.py"
fi
