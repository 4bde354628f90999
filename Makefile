PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
INSTALLED := .venv/installed

.PHONY: install demo test pytest test-slow lint format bench

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

demo: $(INSTALLED)
	$(BIN)/vestige study --config quickstart --out runs/quickstart

# DATA names a folder with the real datasets. Without it, generated data stands in.
bench: $(INSTALLED)
	test -d .venv-rivals || $(BIN)/python -m pip install --quiet --no-deps --target .venv-rivals \
		adversarial-robustness-toolbox six torchunlearn
	$(BIN)/python benchmarks/speed.py $(if $(DATA),--data $(DATA)) $(CASES)

# mypy needs a folder that has the package's name.
lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p .mypy && ln -sfn .. .mypy/vestige
	cd .mypy && $(BIN)/mypy --config-file ../pyproject.toml -p vestige

format: $(INSTALLED)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

PYTEST := PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

test: lint pytest

pytest: $(INSTALLED)
	$(PYTEST) -m 'not slow'

# What takes too long for every change: more studies, shapes and datasets, and more processes.
test-slow: $(INSTALLED)
	$(PYTEST) -m slow
