PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test bench quality gpu-check

demo: .venv/.installed
	run=$$($(BIN)/octavegan train demo --minutes 2) && \
		$(BIN)/octavegan sample "$$run" --seeds 0-99 --out build/demo.png

test: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

bench: .venv/.peers
	mkdir -p build
	bash -o pipefail -c '$(BIN)/python -m benchmarks 2>&1 | tee build/bench.log'

# make quality DATA=folder [FLAGS="--only cats-64 --methods octave"]
quality: .venv/.peers
	$(BIN)/python -m benchmarks.quality "$(DATA)" $(FLAGS)

# On a machine with a CUDA GPU: make gpu-check DATA=folder/of/256px/photos [HELD_OUT=others] [PARTS=bench]
gpu-check: .venv/.peers
	PYTHON=$(BIN)/python bash benchmarks/gpu_check.sh "$(DATA)" "$(HELD_OUT)" $(PARTS)

.venv/.installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

.venv/.peers: .venv/.installed benchmarks/requirements.txt
	$(BIN)/python -m pip install --quiet --no-deps --requirement benchmarks/requirements.txt
	$(BIN)/python -m pip install --quiet diffusers
	touch $@
