name: faiss-aps-benchmarks
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - pip:
      - ctranslate2
      - faiss-cpu
      - hnswlib
      - huggingface_hub
      - matplotlib
      - numpy
      - opencv-python-headless
      - rabitqlib
      - ray
      - safetensors
      - scalable-vs
      - sqlite-vec
      - tokenizers==0.23.*
