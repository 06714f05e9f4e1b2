BIN := .venv/bin
VENV := .venv/installed
CONDA := $(shell command -v micromamba || command -v conda)
SOURCES = $(shell git ls-files --cached --others --exclude-standard '*.h' '*.hpp' '*.c' '*.cc' '*.cu' '*.cuh' '*.glsl' '*.comp')

.PHONY: run test quick lint format sanitize fuzz models clean
.PHONY: check-threads check-cuda check-vulkan check-ggml check-ascend check-executorch check-huge check-release
.PHONY: bench bench-torch bench-training bench-onnxruntime bench-ggml bench-executorch release dev arm sanitized llama-cpp

run:
	scripts/setup build
	cmake --preset release -DMORTAR_NATIVE=ON && cmake --build --preset release
	build/release/bin/mortar info
	build/release/bin/mortar bench --layer

# With a worker on every core, PyTorch's idle threads must sleep rather than spin.
test: dev
	ctest --test-dir build/dev --output-on-failure -j 2
	OMP_WAIT_POLICY=passive $(BIN)/pytest -n auto --dist worksteal \
	  --ctest-log=build/dev/Testing/Temporary/LastTest.log
	@echo "Not run, for their length: make lint, check-vulkan, check-ascend, check-executorch, check-huge and check-release"

quick: dev
	ctest --test-dir build/dev --output-on-failure -j 2 -E emulated_conformance
	$(BIN)/pytest -q -m "not slow"

lint: dev llama-cpp
	$(BIN)/clang-format --dry-run --Werror $(SOURCES)
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	MYPYPATH=python $(BIN)/mypy integrations/onnxruntime/package
	MYPYPATH=python $(BIN)/mypy integrations/executorch/package
	scripts/tidy

format: $(VENV)
	$(BIN)/clang-format -i $(SOURCES)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

sanitize: sanitized
	ctest --test-dir build/sanitize --output-on-failure -j 2

check-threads:
	scripts/setup test
	cmake --preset threads && cmake --build --preset threads
	ctest --test-dir build/threads --output-on-failure -R threads

fuzz: $(VENV)
	cmake --preset $@ && cmake --build --preset $@
	$(BIN)/python scripts/fuzz $(ARGS)

models: dev
	$(BIN)/python scripts/models derive
	cmake --build --preset dev
	$(BIN)/python scripts/models check

check-huge: dev
	cmake --build --preset dev --target mortar_huge_tests
	build/dev/tests/mortar_huge_tests

check-release: sanitize fuzz check-threads check-ggml dev arm
	$(BIN)/pytest -m release --release
	$(BIN)/python scripts/check-back-end cuda --release
	$(BIN)/python scripts/check-back-end vulkan --release
	$(BIN)/python scripts/check-executorch --release

check-cuda: dev
	cmake --preset sanitize && cmake --build --preset sanitize --target mortar_emulated_kernels mortar_planted_tests
	$(BIN)/python scripts/check-back-end cuda

check-vulkan: dev
	$(BIN)/python scripts/check-back-end vulkan

check-ggml: dev llama-cpp
	$(BIN)/python scripts/check-ggml

check-ascend: release $(VENV)
	$(BIN)/python scripts/check-ascend

check-executorch: dev
	$(BIN)/python scripts/check-executorch

bench: dev build/onednn
	PYTHONPATH=build/dev/python:bench $(BIN)/python -m cpu $(ARGS)

bench-ggml: dev
	$(BIN)/python scripts/check-ggml bench

bench-executorch: dev
	$(BIN)/python scripts/check-executorch bench $(ARGS)

bench-torch: dev
	PYTHONPATH=build/dev/python:bench $(BIN)/python -m pytorch.on_cpu

bench-training: dev
	PYTHONPATH=build/dev/python:bench $(BIN)/python -m pytorch.training $(ARGS)

bench-onnxruntime: dev
	PYTHONPATH=build/dev/python:bench $(BIN)/python -m onnx_runtime $(ARGS)

clean:
	rm -rf build

release:
	scripts/setup build
	cmake --preset $@ && cmake --build --preset $@

dev: $(VENV) build/onnxruntime
	cmake --preset $@ -DMORTAR_ONNXRUNTIME=$(if $(wildcard build/onnxruntime/include),ON,OFF)
	cmake --build --preset $@

arm:
	scripts/setup test
	cmake --preset $@ && cmake --build --preset $@

# The oldest release that the provider supports, for its headers and for the C++ example.
build/onnxruntime:
	$(if $(CONDA),$(CONDA) create -q -y -p $(CURDIR)/$@ -c conda-forge 'onnxruntime-cpp=1.24.2=*cpu',\
	  @echo "Going on without the ONNX Runtime provider, whose headers need micromamba or conda")

# Debian's has no RMSNorm.
build/onednn:
	$(or $(CONDA),$(error The benchmark needs micromamba or conda for oneDNN)) \
	  create -q -y -p $(CURDIR)/$@ -c conda-forge 'onednn>=3.9=omp*'

# Its source, which two targets would otherwise race to fetch.
llama-cpp: $(VENV)
	$(BIN)/python scripts/check-ggml configure

sanitized:
	scripts/setup test
	cmake --preset sanitize && cmake --build --preset sanitize

$(VENV): requirements-dev.txt scripts/setup
	scripts/setup test
	python3 -m venv .venv
	$(BIN)/pip install -q -r requirements-dev.txt
	touch $@
