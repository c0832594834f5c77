# Each target sets up what it needs from conda-forge, in .deps/.
PREFIX ?= /usr/local
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
# How long the soak and each fuzzer run.
RUN_SECONDS ?= 600
CONDA := $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))) $(MAMBA_EXE) $(CONDA_EXE))
ENV := $(CURDIR)/.deps/env
GCC := "$(ENV)/bin/c++"
BUILD = cmake --build build -j $(JOBS)
CONFIGURE = -G Ninja -DCMAKE_PREFIX_PATH="$(ENV)" -DCMAKE_CXX_COMPILER=$(GCC) \
  -DCMAKE_C_COMPILER="$(ENV)/bin/cc" -DFAISS_APS_TESTS=ON $(CMAKE_FLAGS)
SANITIZED := -DCMAKE_CXX_FLAGS_RELEASE="-O1 -g1 -DNDEBUG"
# Archer tells ThreadSanitizer where OpenMP's threads fork and join. conda-forge renames its file.
UNDER_TSAN = OMP_NUM_THREADS=3 OMP_WAIT_POLICY=passive OMP_TOOL_LIBRARIES="$(ENV)/lib/libarcher.so.bak" \
  TSAN_OPTIONS=ignore_noninstrumented_modules=1 setarch -R
# These would take CI minutes: long vectors, and the soak of SQ8, which measures its codes often.
SLOW_UNDER_TSAN := ParallelQuery.*:Every/Soak.*/2
LIKE_GCC = --no-default-config --target=$(shell $(GCC) -dumpmachine) --sysroot=$(shell $(GCC) -print-sysroot) \
  --gcc-install-dir=$(dir $(shell $(GCC) -print-libgcc-file-name))
SYSTEM_PYTHON := $(shell command -v python3)
PYTHON := .deps/benchmarks/bin/python
WHEEL_PYTHON := .deps/wheel/bin/python
export PATH := $(ENV)/bin:$(PATH)

define create_environment
	@test -n "$(CONDA)" || { echo "This needs micromamba, mamba or conda. To get one, see" \
	  "https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html" >&2; exit 1; }
	rm -rf $(@D)
	"$(CONDA)" env create --yes --quiet --prefix "$(CURDIR)/$(@D)" --file $<
	touch $@
endef

.PHONY: all demo test install wheel races sanitize fuzz lint datasets benchmarks clean

all: build/build.ninja
	$(BUILD) --target faiss_aps_products

demo: build/build.ninja
	$(BUILD) --target faiss-aps
	build/bin/faiss-aps eval demo

test: wheel
	$(BUILD)
	ctest --test-dir build --output-on-failure --timeout 900 -j $(JOBS)

install: all
	cmake --install build --prefix "$(PREFIX)"

# The main build has the library, and the module for Python 3.12 and later. pip adds that for 3.11.
wheel: build/build.ninja .deps/wheel/ready
	$(BUILD) --target _core
	rm -f build/wheel/*.whl dist/faiss_aps-*.whl
	CXX=$(GCC) CMAKE_PREFIX_PATH="$(ENV)" CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) \
	  $(WHEEL_PYTHON) -m pip wheel . --no-deps --no-build-isolation --wheel-dir build/wheel \
	  -C build-dir=build/wheel/cmake -C cmake.define.FAISS_APS_LIBRARY="$(CURDIR)/build/lib/libfaiss_aps.so"
	$(WHEEL_PYTHON) python/bundle.py build/wheel/*.whl build/python/faiss_aps/_core.abi3.so "$(ENV)" dist

build-tsan/build.ninja: .deps/env/ready
	cmake --fresh -S . -B build-tsan $(CONFIGURE) $(SANITIZED) \
	  -DCMAKE_CXX_FLAGS="-fsanitize=thread -DHWY_COMPILE_ONLY_STATIC"

# Builds only the library, with one set of kernels, and the tests that are about threads.
races: build-tsan/build.ninja
	cmake --build build-tsan -j $(JOBS) --target races
	FAISS_APS_SOAK_SECONDS=$(RUN_SECONDS) $(UNDER_TSAN) build-tsan/bin/races --gtest_filter='-$(SLOW_UNDER_TSAN)'

sanitize: races
	cmake --build build-tsan -j $(JOBS) --target faiss_aps_tests
	$(UNDER_TSAN) build-tsan/bin/faiss_aps_tests --gtest_filter='*Concurrent*:*Threads*'
	FAISS_APS_SOAK_SECONDS=$(RUN_SECONDS) $(UNDER_TSAN) build-tsan/bin/races --gtest_filter='$(SLOW_UNDER_TSAN)'

# libFuzzer needs Clang, which is told to use the headers and libraries of the environment's GCC.
fuzz: .deps/env/ready .deps/lint/ready
	cmake -S . -B build-fuzz $(CONFIGURE) $(SANITIZED) -DFAISS_APS_FUZZ=ON -DFAISS_APS_FUZZ_SECONDS=$(RUN_SECONDS) \
	  -DCMAKE_CXX_COMPILER="$(CURDIR)/.deps/lint/bin/clang++-22" -DCMAKE_CXX_FLAGS="$(LIKE_GCC)"
	cmake --build build-fuzz -j $(JOBS) --target fuzzers
	setarch -R ctest --test-dir build-fuzz/tests/fuzz --output-on-failure -j $(JOBS)

lint: build/build.ninja .deps/lint/ready
	PATH="$(CURDIR)/.deps/lint/bin:$$PATH" JOBS=$(JOBS) bash .ci/lint

datasets: .deps/benchmarks/ready
	$(PYTHON) benchmarks/datasets.py

benchmarks: wheel datasets
	$(BUILD) --target runner kernels scale c_overhead faiss-aps
	$(PYTHON) -m pip install --force-reinstall --no-deps dist/faiss_aps-*.whl
	build/bin/kernels
	build/bin/scale 500000 IVF1024,APS0.9 build/scratch.index
	build/bin/scale 5000000 IVF4096,APS0.9 build/scratch.index
	$(PYTHON) benchmarks/promise.py
	$(PYTHON) benchmarks/speed.py
	$(PYTHON) benchmarks/live.py
	$(PYTHON) benchmarks/pq.py
	$(PYTHON) benchmarks/streaming.py
	$(PYTHON) benchmarks/peers.py
	$(PYTHON) benchmarks/operations.py
	build/bin/c_overhead .deps/data/sift 10000
	build/bin/c_overhead .deps/data/sift
	cmake --install build --prefix build/prefix
	$(PYTHON) benchmarks/first_queries.py
	$(PYTHON) benchmarks/first_queries.py fresh mixed histories warm-up latency --tokens APS,Links
	$(PYTHON) benchmarks/sql.py
	$(PYTHON) benchmarks/sql.py --large
	$(PYTHON) benchmarks/commands.py times sift --rows 10000 1000000
	$(PYTHON) benchmarks/commands.py causes fashion sift words
	$(PYTHON) benchmarks/bindings.py
	$(PYTHON) benchmarks/cluster.py benchmarks/sharding.py

clean:
	rm -rf build build-tsan build-fuzz dist

build/build.ninja: .deps/env/ready
	cmake --fresh -S . -B build $(CONFIGURE) -DFAISS_APS_BENCHMARKS=ON -DFAISS_APS_BUNDLE=ON \
	  -DFAISS_APS_PYTHON=ON -DPython_EXECUTABLE="$(ENV)/bin/python" -DFAISS_APS_WHEEL_PYTHONS="$(SYSTEM_PYTHON);$(ENV)/bin/python"

.deps/env/ready: environment.yml
	$(create_environment)

.deps/lint/ready: .ci/lint-environment.yml
	$(create_environment)

.deps/wheel/ready: python/environment.yml
	$(create_environment)

# pip compiles hnswlib, and other peers load the system's older libstdc++ before it.
.deps/benchmarks/ready: export LDFLAGS = -static-libstdc++
.deps/benchmarks/ready: benchmarks/environment.yml
	$(create_environment)
