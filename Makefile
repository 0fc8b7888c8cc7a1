PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
RUN := .benchmarks/last-run.json
PLATFORMS := PATH="$(CURDIR)/$(BIN):$$PATH" scripts/platforms.sh

.PHONY: test test-lowest test-platforms demo lint bench bench-toy

test: $(READY)
	$(BIN)/python -m pytest --numprocesses auto --dist worksteal

test-lowest: $(READY)
	$(PLATFORMS) lowest

# Not part of CI. The script says what it needs, and runs one part alone.
test-platforms: $(READY)
	status=0; for part in wheels windows arm64; do $(PLATFORMS) $$part || status=1; done; exit $$status

demo: $(READY)
	$(BIN)/polars-outliers check examples/weather.parquet --by origin
	$(BIN)/polars-outliers check examples/weather.parquet --by origin --columns dewp --on temp

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src

# `make bench K=trim_fit` runs only the rows that match, and keeps the saved results of the rest.
bench: $(READY)
	mkdir -p $(dir $(RUN))
	$(BIN)/python -m pytest benchmarks -k "$(K)" --benchmark-quiet --benchmark-json=$(RUN)
	$(BIN)/python -m benchmarks.render $(RUN)

bench-toy: $(READY)
	BENCH_SCALE=toy $(BIN)/python -m pytest benchmarks --benchmark-quiet

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Dependency groups need pip 25.1.
$(READY): pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet --editable ".[plot,excel,sklearn,dask,cloud]" --group dev
	touch $@
