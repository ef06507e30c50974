"""The examples, the docs' code and the command line all run."""

import doctest
import re
import sys
from importlib.util import find_spec

import numpy as np
import pytest

import numba_kernels as nk
from docs import build_api

from .support.processes import ROOT, finish, run_code, start_python


def needs(*modules):
    return pytest.mark.skipif(not all(map(find_spec, modules)), reason=f"needs {', '.join(modules)}")


def run_doctest(text, name):
    test = doctest.DocTestParser().get_doctest(text.replace("```", ""), {"np": np, "nk": nk}, name, None, 0)
    assert doctest.DocTestRunner().run(test) == (0, len(test.examples))
    assert test.examples


@pytest.mark.parametrize("name", nk.__all__)
def test_docstring_examples(name):
    run_doctest(getattr(nk, name).__doc__, name)


@pytest.mark.parametrize(
    "page", ["README.md", "docs/rnnt.md", "docs/ctc.md", "docs/fuse.md", "docs/segments.md"]
)
def test_examples_in_the_docs(page):
    run_doctest((ROOT / page).read_text("utf-8"), page)


def test_the_api_reference_is_current():
    assert build_api.PAGE.read_text("utf-8") == build_api.render(), "run python docs/build_api.py"


def test_links_in_the_docs_lead_somewhere():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
    links = [
        page.parent / link
        for page in pages
        for link in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text("utf-8"))
    ]
    assert links
    assert [link for link in links if not link.exists()] == []


def test_demo():
    assert finish(start_python("examples/demo.py")).count(" ok") == 8


@needs("torch")
def test_swapping_out_torchaudio():
    losses = [
        float(line.split()[-1]) for line in finish(start_python("examples/swap_torchaudio.py")).splitlines()
    ]
    assert losses[-1] < losses[0] / 10


@needs("distributed")
def test_dask_streaming():
    assert "sum to 1.00000" in finish(start_python("examples/dask_streaming.py", "--gibibytes", 0.2))


@needs("nbclient", "ipykernel", "matplotlib", "tqdm")
@pytest.mark.parametrize("name", ["tour", "transducer", "fuse"])
def test_notebooks(name, monkeypatch):
    import nbclient
    import nbformat

    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # other tests run beside this one
    notebook = nbclient.execute(nbformat.read(ROOT / "examples" / f"{name}.ipynb", 4), timeout=900)
    assert (
        sum(
            "image/png" in output.get("data", {})
            for cell in notebook.cells
            for output in cell.get("outputs", [])
        )
        >= 2
    )


def test_info():
    output = finish(start_python("-m", "numba_kernels", "info"))
    assert all(
        word in output for word in (nk.__version__, "Numba", "vectors", "threading layer", "cache folder")
    )


def test_after_warmup_nothing_compiles():
    """A load takes Numba's lock too, so this does not rest on what other tests left in the cache."""
    program = """
        import gc, numpy as np, numba_kernels as nk
        from numba.core import event
        from numba_kernels.__main__ import main
        from numba_kernels._runtime.kernels import ADDRESS, Kernel, Specialisation
        from tests.support.ops import run_everything
        from tests.support.scenarios import threaded_digest
        main(["warmup", "--dtypes", "float32"])
        everything = gc.get_objects()
        loaded = {own.kernel for own in everything if type(own) is Specialisation and own.slot[ADDRESS]}
        missed = {own.name for own in everything if type(own) is Kernel and own not in loaded}
        assert loaded and not missed, missed
        nk.set_num_threads(3)
        with event.install_recorder("numba:compiler_lock") as locks:
            threaded_digest(), run_everything(), run_everything(rows=70, n=3)
            for n in range(2, 70):
                nk.softmax(np.ones((3, n), "f4"))
                nk.rnnt_loss_and_grad(np.ones((1, 2, 2, n), "f4"), [[1]], [2], [1])
        assert not locks.buffer
    """
    output = run_code(program, NUMBA_NUM_THREADS=1)
    assert re.search(r"\[(\d+)/\1\] .* s\nCompiled kernels are in", output)


@pytest.mark.parametrize("extra", ["torch", "jax", "dask"])
def test_a_missing_framework_names_its_extra(extra, monkeypatch):
    monkeypatch.setitem(sys.modules, extra, None)
    for module in (f"numba_kernels.{extra}", "dask.array"):
        monkeypatch.delitem(sys.modules, module, raising=False)
    with pytest.raises(ImportError, match=rf"\[{extra}\]"):
        __import__(f"numba_kernels.{extra}")
