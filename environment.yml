name: faiss-aps
channels:
  - conda-forge
  - nodefaults
dependencies:
  - libfaiss=1.10.0=cpu_openblas*
  - libopenblas=*=*openmp*
  - libabseil
  - libboost-headers
  - libhwy
  - cli11
  - nlohmann_json
  - gtest
  - gmock
  - benchmark
  - cxx-compiler
  - cmake
  - ninja
