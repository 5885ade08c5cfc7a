PYTHON ?= python$(shell cat .python-version)
# cpu or gpu. The two builds of ONNX Runtime overwrite each other, so delete .venv before switching.
RUNTIME ?= $(if $(wildcard .venv/lib/*/site-packages/onnxruntime_gpu-*),gpu,cpu)
BIN := .venv/bin
export ORT_DISABLE_TELEMETRY := 1

.PHONY: install demo test test-docs test-deploy test-tools lint

install: .venv/installed

demo: install
	$(BIN)/plr demo

# Test processes run side by side, and torch's idle threads would spin on each other's cores.
test test-docs test-deploy test-tools: export OMP_NUM_THREADS := 1

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

test-docs: install
	$(BIN)/pytest -m docs

# Builds the wheel and installs it as the images do, so it needs the package index.
test-deploy: install
	$(BIN)/pytest -m deploy

# Against the real Label Studio, in an environment of its own, and a pretrained encoder from the Hugging Face hub.
test-tools: .venv/installed-video .label-studio/installed
	$(BIN)/pytest -m tools

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$(RUNTIME),train,dev]'
	touch $@

.venv/installed-video: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[video]'
	touch $@

# Label Studio does not start on Python 3.14, so it gets an older one.
.label-studio/installed:
	micromamba create --yes --quiet --prefix "$(CURDIR)/.label-studio" --channel conda-forge python=3.12 pip
	.label-studio/bin/pip install --quiet --no-compile label-studio==1.23.2
	touch $@
