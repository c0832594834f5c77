name: faiss-aps-lint
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clang=22
  - clang-tools=22
  - llvm-openmp
  - mypy
  - numpy
  - python=3.12
  - ruff
