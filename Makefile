PYTHON ?= python3

.PHONY: demo test lint test-generic test-huge test-long test-aarch64 test-windows notebooks bench bench-smoke report

# Each environment is made on first use, and again when the dependencies change.
# Byte-compiling all the peers' modules takes minutes, so Python is left to do it for those it imports.
unexport PYTHONDONTWRITEBYTECODE
.venv-demo/ready: INSTALL = -e . scipy
.venv/ready: INSTALL = -e ".[bench]"
%/ready: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet --no-compile $(INSTALL)
	touch $@

demo: .venv-demo/ready
	.venv-demo/bin/python examples/demo.py

# Passive waiting keeps PyTorch's idle threads from taking the other test processes' cores.
test: .venv/ready
	NUMBA_KERNELS_REQUIRE_PEERS=1 OMP_WAIT_POLICY=passive .venv/bin/python -m pytest -q -n auto --maxprocesses 8 --dist worksteal

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

test-generic: .venv/ready
	NUMBA_CPU_NAME=generic .venv/bin/python -m pytest -q -n auto --maxprocesses 8 --dist worksteal tests/test_every_op.py tests/test_simd.py tests/test_elementary.py

test-huge: .venv/ready
	.venv/bin/python -m pytest -m huge tests/test_huge.py

test-long: .venv/ready
	HYPOTHESIS_PROFILE=long .venv/bin/python -m pytest -q tests/test_properties.py

test-aarch64:
	PYTHON=$(PYTHON) .ci/aarch64

test-windows:
	PYTHON=$(PYTHON) .ci/windows

notebooks: .venv/ready
	.venv/bin/python -c "import glob, nbclient, nbformat; \
	  [nbformat.write(nbclient.execute(nbformat.read(f, 4), coalesce_streams=True, record_timing=False), f) \
	   for f in glob.glob('examples/*.ipynb')]"

bench: .venv/ready
	.venv/bin/python -m bench $(if $(OP),--op $(OP)) $(if $(GROUP),--group $(GROUP)) $(if $(RESUME),--resume)

bench-smoke: .venv/ready
	.venv/bin/python -m bench --smoke
	.venv/bin/python -m bench.report bench/results/smoke.json --into bench/results/smoke
	.venv/bin/python -m bench --smoke --quick --op softmax_grad --group targets --contender onednn --contender ours

report: .venv/ready
	.venv/bin/python -m bench.report
