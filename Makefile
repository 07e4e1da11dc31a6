PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: install demo test lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(INSTALLED)
	$(BIN)/python -m tagnn.data.demo output=demo/generated-log.csv
	$(BIN)/python -m tagnn.train data.path=demo/generated-log.csv data.prepared=demo/prepared output=demo/run trainer.max_epochs=8
	{ head -n 1 demo/generated-log.csv; tail -n 4 demo/generated-log.csv; } | tee demo/sessions.csv
	$(BIN)/python -m tagnn.recommend model_dir=demo/run/model input=demo/sessions.csv output=demo/recommendations.csv k=5
	cat demo/recommendations.csv

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=2 --dist=worksteal
