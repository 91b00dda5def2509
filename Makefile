# Everything runs in .venv, which is set up on first use. To use an environment that already has
# the packages of requirements-dev.txt, name its interpreter: make test PYTHON=python
PYTHON = .venv/bin/python
ENVIRONMENT = $(if $(filter .venv/bin/python,$(PYTHON)),.venv/ready)
export PYTHONPATH := $(CURDIR)$(if $(PYTHONPATH),:$(PYTHONPATH))

CPP_FILES = $(shell find csrc benchmarks examples tests -name "*.h" -o -name "*.cpp" -o -name "*.cu*")
# The example takes all of LibTorch, where the rest keeps to its stable ABI.
HOST_FILES = $(filter-out examples/%,$(filter %.cpp,$(CPP_FILES)))
# pip installs cmake and ctest beside the interpreter.
WITH_TOOLS = PATH="$$($(PYTHON) -c "import sysconfig; print(sysconfig.get_path('scripts'))"):$$PATH"
CMAKE_BUILD = $(WITH_TOOLS) cmake --build build/cmake --parallel $(or $(MAX_JOBS),$(shell nproc))
# Idle threads would spin on the cores of the other processes.
PYTEST = OMP_WAIT_POLICY=passive $(1) --numprocesses $(or $(MAX_JOBS),auto) --maxprocesses 8 \
	--dist worksteal
TORCH_INCLUDE = $(shell $(PYTHON) -c "import torch; print(torch.__path__[0])")/include
# The analyzer explores each dtype's copy of a template up to this budget, that of its shallow mode.
ANALYZER_NODES = 75000
SANITIZER = PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 \
	--kernel-name kns=tropical
SANITIZED_TESTS = -m pytest -q tests/integration/test_every_cuda_branch.py
MALFORMED_TESTS = tests/stress/test_bad_indices.py tests/structured/test_malformed.py
TORCH_VERSIONS = 2.13.0 2.14.1
# What depends on PyTorch's own internals, and so on its version.
MODES_TESTS = tests/torch $(wildcard tests/*/test_*modes.py tests/integration/test_stored_*.py) \
	$(patsubst %,tests/matmul/test_%.py,autograd reduce vmap) \
	tests/network/test_sum_times.py tests/network/test_log_networks.py::test_modes \
	tests/problems/test_tasks.py::test_vmap_over_weights tests/problems/test_methods.py \
	tests/semiring/test_operations.py::test_a_product_has_this_pytorchs_gradient_at_a_bound
include .ci/sanitized-tests.mk

.PHONY: demo test test-cpp modes modes-oldest modes-pinned modes-newest stress build architectures \
	benchmark sanitize sanitize-cpu sanitize-cpu-quick installs lint clean

# Without a GPU to run them on, these skip the minutes that the CUDA kernels take to compile.
demo test test-cpp modes-oldest modes-pinned modes-newest stress benchmark: \
	export TORCH_TROPICAL_BUILD_CUDA ?= $(if $(shell command -v nvidia-smi),,0)

demo: build
	$(PYTHON) examples/shortest_paths.py

test: test-cpp
	$(call PYTEST,$(PYTHON) -m pytest)

test-cpp: build
	$(CMAKE_BUILD) --target cpp_tests
	$(WITH_TOOLS) ctest --test-dir build/cmake --output-on-failure --no-tests=error

modes: modes-oldest modes-pinned modes-newest

modes-pinned: build
	$(call PYTEST,$(PYTHON) -m pytest) $(MODES_TESTS)

modes-oldest modes-newest: modes-%: build build/environments/%/ready
	$(call PYTEST,build/environments/$*/bin/python -m pytest) $(MODES_TESTS)

stress: build
	$(PYTHON) -m pytest --full tests/stress

build: $(ENVIRONMENT)
	$(PYTHON) setup.py --quiet build_ext --inplace

architectures: build
	$(CMAKE_BUILD) --target other_architectures

benchmark: build
	-$(PYTHON) -m pip install --quiet --only-binary :all: tropical-gemm dwave-samplers
	$(PYTHON) -m benchmarks

sanitize: build
	$(SANITIZER) --tool memcheck $(PYTHON) $(SANITIZED_TESTS) $(MALFORMED_TESTS) -m cuda
	$(SANITIZER) --tool racecheck $(PYTHON) $(SANITIZED_TESTS)

sanitize-cpu: $(ENVIRONMENT)
	$(call PYTEST,.ci/sanitize-cpu $(PYTHON)) $(CPU_TESTS)

sanitize-cpu-quick: $(ENVIRONMENT)
	$(call PYTEST,.ci/sanitize-cpu $(PYTHON)) $(QUICK_CPU_TESTS)

installs: $(ENVIRONMENT)
	.ci/installs $(PYTHON) $(TORCH_VERSIONS)

lint: .venv/lint-ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/clang-format --dry-run --Werror $(CPP_FILES)
	printf '%s\n' $(HOST_FILES) | xargs -P $(shell nproc) -I FILE .venv/bin/clang-tidy --quiet \
		FILE -- -std=c++20 -Icsrc -DTT_ISA=kBaseline -DUSE_CUDA \
		-DTORCH_TARGET_VERSION=0x020a000000000000 -Wall -Wextra -Wno-missing-field-initializers \
		-isystem "$(TORCH_INCLUDE)" -Xclang -analyzer-config -Xclang max-nodes=$(ANALYZER_NODES)

clean:
	rm -rf build dist *.egg-info torch_tropical/*.so torch_tropical/build.json torch_tropical/include

.venv/ready: requirements-dev.txt requirements-test.txt
	python3 -m venv .venv
	.venv/bin/python -m pip install --quiet --requirement $<
	pwd > "$$(.venv/bin/python -c 'import site; print(site.getsitepackages()[0])')/torch_tropical.pth"
	touch $@

build/environments/%/ready: requirements-%.txt requirements-test.txt
	python3 -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --no-compile --upgrade --requirement $<
	touch $@

.venv/lint-ready: requirements-lint.txt .venv/ready
	.venv/bin/python -m pip install --quiet --requirement $<
	touch $@
