PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: lab live site test test-delivery test-live lint outputs calibration ledger benchmark lock

lab: $(READY)  ## Open the course, answered from recordings
	$(BIN)/tunelab lab

live: $(READY)  ## Install the engines that this machine can run, and open the course against them
	$(BIN)/tunelab engine install all
	$(BIN)/tunelab lab --target live

site: $(READY)  ## Build the book and the slides, into build/site
	$(BIN)/python book/build.py

# Hundreds of processes start: they share their bytecode, and BLAS's idle threads do not spin.
test test-delivery: export PYTHONDONTWRITEBYTECODE =
test test-delivery: export OPENBLAS_NUM_THREADS = 1

# Saved outputs show a mission that nobody has played, so your own progress is kept out.
test outputs: export TUNELAB_PROGRESS = $(shell mktemp -d)

test: $(READY)  ## Unit tests, lessons through papermill, and saved outputs through nbval
	$(BIN)/pytest -q -n 2 --dist worksteal
	TUNELAB_TARGET=recorded $(BIN)/pytest -q -n 2 --dist loadscope --nbval notebooks/solutions

test-delivery: $(READY)  ## Clean installs; JupyterLab and the site in Chromium
	$(BIN)/pytest -q -n 2 --dist loadgroup -m delivery

test-live: $(READY)  ## Lessons, Ray Serve and llama.cpp beside real vLLM, on the CPU; vllm-router
	$(BIN)/tunelab engine install 0.9.2 --device cpu --ray --llama-cpp --router
	$(BIN)/pytest -m 'live and not two_cores' -n 2 --dist loadgroup --durations 0 tests/test_live.py tests/test_routed.py
	$(BIN)/pytest -m two_cores --durations 0 tests/test_live.py

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

outputs: $(READY)  ## Save new outputs in the notebooks, after a change to one
	TUNELAB_TARGET=recorded $(BIN)/jupyter nbconvert --execute --inplace \
		--ExecutePreprocessor.record_timing=False notebooks/*.ipynb notebooks/solutions/*.ipynb
	$(BIN)/python book/saved_figures.py
	$(BIN)/python book/cover.py

calibration: $(READY)  ## Fit the simulator again, and measure its error on the held-out recordings
	for gpu in data/calibration/*; do \
		$(BIN)/tunelab calibrate --out $$gpu $$(grep -v '^#' $$gpu/fit.txt) || exit; \
	done
	$(BIN)/python benchmarks/simulator_error.py --write
	$(BIN)/python benchmarks/kv_cache_error.py --write

ledger: $(READY)  ## Write the ledger's page and the README's table, after a new claim or recording
	$(BIN)/python -m tunelab.ledger

benchmark: $(READY)  ## Our load client beside two others, and the course's own speed
	$(BIN)/tunelab engine install 0.9.2
	$(BIN)/uv venv -q --allow-existing -p $(BIN)/python build/aiperf
	$(BIN)/uv pip install -q --compile-bytecode -p build/aiperf aiperf==0.13.0
	$(BIN)/python benchmarks/instrument.py

lock:  ## Pin everything that pyproject.toml needs
	$(BIN)/uv pip compile -q pyproject.toml --extra test --universal --python-version 3.11 \
		--no-annotate --custom-compile-command "make lock" -o requirements.txt

$(READY): pyproject.toml requirements.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("The course needs Python 3.11 or newer. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -c requirements.txt uv
	$(BIN)/uv pip install -q --compile-bytecode -p .venv -r requirements.txt -e .
	touch $@
