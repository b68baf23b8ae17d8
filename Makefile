PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test check fuzz installs arm-check bench bench-generation bench-eager bench-first-steps bench-startup bench-variable bench-updates bench-pipeline bench-distributed test-ranks bench-gpu-counts gpu-check clean

demo: .venv/ready
	$(BIN)/python examples/demo.py

test: .venv/dev-ready
	$(BIN)/pytest -q -n auto --dist worksteal

check: .venv/dev-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/basedpyright --pythonpath $(BIN)/python
	$(BIN)/lint-imports

# The checks of collectives, which `make test` runs on two ranks. For another number: make test-ranks RANKS=4
test-ranks: .venv/dev-ready
	cd $$(mktemp -d) && CELLC_CUDA=emulate PYTHONPATH=$(CURDIR)/tests $(CURDIR)/$(BIN)/mpiexec -n $(or $(RANKS),3) \
		$(CURDIR)/$(BIN)/python -m support.collective_checks

# Takes hours. For a part of it: make fuzz ARGS="--seeds 0:500"
fuzz: .venv/dev-ready
	PYTHONPATH=tests $(BIN)/python -m fuzzing.readers
	PYTHONPATH=tests $(BIN)/python -m fuzzing --family storage $(ARGS)
	PYTHONPATH=tests $(BIN)/python -m fuzzing --family values $(ARGS)

# Not in CI: it downloads over a gigabyte. For example: make installs ARGS="--only newest --newest python3.14"
installs:
	$(PYTHON) tests/installs/run.py $(ARGS)

# Needs Debian's qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross. For a part: make arm-check ARGS="-k conv"
arm-check: .venv/dev-ready
	PYTHONPATH=tests:benchmarks:examples $(BIN)/python -m arm $(ARGS)

# For example: make bench ARGS="--without inductor softmax mlp"
bench: .venv/bench-ready .venv-peers/ready .venv-mindspore/ready
	$(BIN)/python benchmarks/race.py --cellc $(BIN)/python --peers .venv-peers/bin/python \
		--mindspore .venv-mindspore/bin/python $(ARGS)

# pip builds llama.cpp for this CPU, which takes a C++ compiler and some minutes. For example: ARGS="int8 int4"
bench-generation: .venv/generation-ready
	$(BIN)/python benchmarks/generation.py $(ARGS)

bench-eager: .venv/ready .venv-mindspore/ready
	$(BIN)/python benchmarks/eager.py --mindspore .venv-mindspore/bin/python

# For example: make bench-first-steps ARGS="--against ../released"
bench-first-steps: .venv/ready
	$(BIN)/python benchmarks/first_steps.py $(ARGS)

bench-startup: .venv/dev-ready .venv-peers/ready .venv-mindspore/ready
	$(BIN)/python benchmarks/startup.py --peers .venv-peers/bin/python --mindspore .venv-mindspore/bin/python $(ARGS)

bench-variable: .venv/ready
	$(BIN)/python benchmarks/variable.py

bench-updates: .venv/ready .venv-mindspore/ready
	$(BIN)/python benchmarks/updates.py --mindspore .venv-mindspore/bin/python $(ARGS)

bench-pipeline: .venv/ready .venv-mindspore/ready
	$(BIN)/python benchmarks/pipeline.py --mindspore .venv-mindspore/bin/python $(ARGS)

# For example: make bench-distributed ARGS="--ranks 4 mlp"
bench-distributed: .venv/dev-ready .venv-peers/ready
	$(BIN)/python benchmarks/data_parallel.py --peers .venv-peers/bin/python $(ARGS)

# Needs no GPU. For other steps: make bench-gpu-counts ARGS="resnet50 mobilenet lstm"
bench-gpu-counts: .venv/dev-ready
	$(BIN)/python benchmarks/gpu_counts.py $(ARGS)

# Installs nothing. See docs/cuda.md for what the interpreter needs.
gpu-check:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) benchmarks/gpu_check.py $(ARGS)

clean:
	rm -rf .venv .venv-peers .venv-mindspore build dist *.egg-info compat/*.egg-info

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

.venv/dev-ready: .venv/ready
	$(BIN)/pip install -q -c constraints.txt -e ".[dev,cuda]"
	touch $@

.venv/bench-ready: .venv/ready
	$(BIN)/pip install -q -c constraints.txt -e ".[bench]"
	touch $@

.venv/generation-ready: .venv/ready benchmarks/requirements-generation.txt
	$(BIN)/pip install -q -c constraints.txt -e ".[examples]" -r benchmarks/requirements-generation.txt
	touch $@

.venv-%/ready: benchmarks/requirements-%.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q -r $<
	touch $@
