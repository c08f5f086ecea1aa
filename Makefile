PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/plain.done
	$(BIN)/cumulo cluster examples/data/cars.csv --label-column model --report demo.html

test: .venv/dev.done
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

lint: .venv/dev.done
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# One at a time: make bench BENCHMARKS=quality
BENCHMARKS ?= kmeans defaults many_centers quality embeddings batch constrained shapes ceilings footprint sparse \
	one_column tables segments choosing fuzzy discriminant images plots reports scale
bench: .venv/bench.done
	for name in $(BENCHMARKS); do echo; echo "## $$name"; $(BIN)/python -m benchmarks.$$name || exit; done

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/plain.done: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

.venv/dev.done: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[dev]"
	touch $@

.venv/bench.done: benchmarks/requirements.txt .venv/dev.done
	$(BIN)/pip install -q -r $<
	touch $@
