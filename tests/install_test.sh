#!/usr/bin/env bash
# Installs, moves the prefix, and builds and runs the examples against it outside the checkout.
set -euo pipefail
cmake=$1 build=$2 examples=$3 compiler=$4
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"$cmake" --install "$build" --prefix "$work/first" >/dev/null
mv "$work/first" "$work/moved"
cp -r "$examples" "$work/examples"
"$cmake" -S "$work/examples" -B "$work/build" -DCMAKE_PREFIX_PATH="$work/moved" -DCMAKE_CXX_COMPILER="$compiler"
"$cmake" --build "$work/build" --target first_search
"$work/build/first_search"
"$work/moved/bin/faiss-aps" eval demo --rows 5000
