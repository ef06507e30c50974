PYTHON ?= python3
KERNEL_TESTS = $(patsubst %,tests/test_%.py,simd copysign index_select softmax cross_entropy rnnt)

.PHONY: demo test lint test-generic test-huge test-long notebooks bench bench-smoke report

# Each environment is made on first use, and again when the dependencies change.
.venv-demo/ready: INSTALL = -e .
# The tests use an older PyTorch than the benchmarks, so that the adapter meets two releases.
.venv/ready: INSTALL = -e ".[dev]" torch==2.13.0
.venv-bench/ready: INSTALL = -e ".[bench]"
%/ready: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet $(INSTALL)
	touch $@

demo: .venv-demo/ready
	.venv-demo/bin/python examples/demo.py

# Passive waiting keeps the test processes' idle threads from taking each other's cores.
test: .venv/ready
	OMP_WAIT_POLICY=passive .venv/bin/python -m pytest -q -n auto --maxprocesses 8 --dist worksteal

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

test-generic: .venv/ready
	NUMBA_CPU_NAME=generic OMP_WAIT_POLICY=passive .venv/bin/python -m pytest -q -n auto --maxprocesses 8 $(KERNEL_TESTS)

test-huge: .venv/ready
	.venv/bin/python -m pytest -m huge tests/test_huge.py

test-long: .venv/ready
	HYPOTHESIS_PROFILE=long .venv/bin/python -m pytest -q tests/test_properties.py

notebooks: .venv/ready
	.venv/bin/python -c "import glob, nbclient, nbformat; \
	  [nbformat.write(nbclient.execute(nbformat.read(f, 4), coalesce_streams=True, record_timing=False), f) \
	   for f in glob.glob('examples/*.ipynb')]"

bench: .venv-bench/ready
	.venv-bench/bin/python -m bench $(if $(OP),--op $(OP)) $(if $(RESUME),--resume)

bench-smoke: .venv/ready
	.venv/bin/python -m bench --smoke
	.venv/bin/python -m bench.report bench/results/smoke.json --into bench/results/smoke
	.venv/bin/python -m bench --smoke --quick --op rnnt_grad --contender onednn --contender ours

report: .venv-bench/ready
	.venv-bench/bin/python -m bench.report
