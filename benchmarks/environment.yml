name: faiss-aps-benchmarks
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - pip:
      - faiss-cpu
      - hnswlib
      - huggingface_hub
      - matplotlib
      - numpy
      - onnxruntime
      - opencv-python-headless
      - rabitqlib
      - ray
      - scalable-vs
      - scann
      - sqlite-vec
      - tokenizers==0.23.*
