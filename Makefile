PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready

.PHONY: book check test site refresh bench

book: $(READY)  ## Execute the chapters, and build the site in _build/html
	$(BIN)/python -m scripts.book build $(ONLY)

check: $(READY)  ## Lint, check types and imports, and run the fast tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest tests -m "not slow" -n auto --maxprocesses 4

test: check  ## The same, then the slow tests and the chapters
	$(BIN)/pytest --nbval -m slow

site: $(READY)  ## Build the site from the committed outputs
	$(BIN)/python -m scripts.book site

refresh: $(READY)  ## Execute the chapters on real data, and store their outputs in book/
	$(BIN)/python -m scripts.book refresh $(ONLY)

bench: $(READY) .venv-peers/ready  ## Time recutils beside its peers, and rewrite the speed table
	$(BIN)/python -m benchmarks $(ONLY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14) and "Needs Python 3.14 or newer: make PYTHON=python3.14")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.[book,test]'
	$(BIN)/python -m recutils.install_gensim
	touch $@

.venv-peers/ready: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet -r $<
	.venv-peers/bin/pip install --quiet --no-deps deepctr-torch==0.3.0  # it would pull in TensorFlow
	touch $@
