PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run quick test test-lab test-host-lab test-newer-lab test-vm test-install lint bench screenshots clean

run: $(VENV)/.app
	@$(BIN)/gpuview $(ARGS)

# The tests that need no terminal and no subprocess.
quick: $(VENV)/.test
	$(BIN)/pytest -m 'not spawns' -n 2 $(addprefix tests/,analysis logs stacks model monitor tables views) $(ARGS)

# Many tests wait for a child or a timer, so four at once are quicker even on two cores.
test: $(VENV)/.test $(VENV)/.loggers
	$(BIN)/pytest -m 'not lab and not vm' -n 4 --dist worksteal $(ARGS)

# Needs root, on Debian 12 or 13. The labs mostly wait, so they run side by side.
test-lab: $(VENV)/.test
	tests/lab/newer-slurm install
	$(MAKE) --jobs 2 --output-sync test-host-lab test-newer-lab

test-host-lab:
	tests/lab/run $(BIN)/pytest -m lab $(ARGS)

test-newer-lab:
	tests/lab/run-newer python3 -Pm pytest -p no:cacheprovider -m 'lab and not host' tests/lab $(ARGS)

# Needs root. It is slow, and so no part of CI.
test-vm:
	tests/lab/vm $(ARGS)

test-install: $(VENV)/.test
	$(BIN)/python -m tests.install $(PYTHON)

lint: $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# With the labs too, as root: tests/lab/run make bench
bench: $(VENV)/.test
	$(BIN)/python -m tests.benchmarks $(ARGS)

screenshots: $(VENV)/.test
	$(BIN)/python -m tests.screenshots

clean:
	rm -rf $(VENV) build dist

# Debian's python3 comes without ensurepip, so a pip from elsewhere may have to serve.
$(BIN)/pip:
	$(PYTHON) -m venv $(VENV) || \
		{ $(PYTHON) -m venv --without-pip $(VENV) && $(PYTHON) -m pip --python $(BIN)/python install -q pip; }

$(VENV)/.app: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	@touch $@

$(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.[$*]'
	@touch $@
