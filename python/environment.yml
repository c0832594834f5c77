name: faiss-aps-wheel
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - nanobind=2
  - scikit-build-core
  - wheel
  - pip:
      - auditwheel
