# Each target sets up what it needs from conda-forge, in .deps/.
PREFIX ?= /usr/local
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
CONDA := $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))) $(MAMBA_EXE) $(CONDA_EXE))
ENV := $(CURDIR)/.deps/env
BUILD = cmake --build build -j $(JOBS)
CONFIGURE = -G Ninja -DCMAKE_PREFIX_PATH="$(ENV)" -DCMAKE_CXX_COMPILER="$(ENV)/bin/c++" \
  -DFAISS_APS_TESTS=ON $(CMAKE_FLAGS)
PYTHON := .deps/benchmarks/bin/python
export PATH := $(ENV)/bin:$(PATH)

define create_environment
	@test -n "$(CONDA)" || { echo "This needs micromamba, mamba or conda. To get one, see" \
	  "https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html" >&2; exit 1; }
	rm -rf $(@D)
	"$(CONDA)" env create --yes --quiet --prefix "$(CURDIR)/$(@D)" --file $<
	touch $@
endef

.PHONY: all demo test install sanitize lint datasets benchmarks clean

all: build/build.ninja
	$(BUILD) --target faiss_aps_products

demo: build/build.ninja
	$(BUILD) --target faiss-aps
	build/bin/faiss-aps eval demo

test: build/build.ninja
	$(BUILD)
	ctest --test-dir build --output-on-failure -j $(JOBS)

install: all
	cmake --install build --prefix "$(PREFIX)"

sanitize: .deps/env/ready
	cmake -S . -B build-tsan $(CONFIGURE) -DCMAKE_CXX_FLAGS="-fsanitize=thread -g1" -DCMAKE_CXX_FLAGS_RELEASE="-O1 -DNDEBUG"
	cmake --build build-tsan -j $(JOBS) --target faiss_aps_tests
	OMP_NUM_THREADS=1 setarch -R build-tsan/bin/faiss_aps_tests --gtest_filter='Concurrency.*:*Concurrent*:*Threads*'

lint: build/build.ninja .deps/lint/ready
	PATH="$(CURDIR)/.deps/lint/bin:$$PATH" JOBS=$(JOBS) bash .ci/lint

datasets: .deps/benchmarks/ready
	$(PYTHON) benchmarks/datasets.py

benchmarks: build/build.ninja datasets
	$(BUILD) --target runner kernels
	build/bin/kernels
	$(PYTHON) benchmarks/promise.py
	$(PYTHON) benchmarks/speed.py
	$(PYTHON) benchmarks/live.py
	$(PYTHON) benchmarks/pq.py
	$(PYTHON) benchmarks/streaming.py

clean:
	rm -rf build build-tsan

build/build.ninja: .deps/env/ready
	cmake --fresh -S . -B build $(CONFIGURE) -DFAISS_APS_BENCHMARKS=ON -DFAISS_APS_BUNDLE=ON

.deps/env/ready: environment.yml
	$(create_environment)

.deps/lint/ready: .ci/lint-environment.yml
	$(create_environment)

.deps/benchmarks/ready: benchmarks/environment.yml
	$(create_environment)
