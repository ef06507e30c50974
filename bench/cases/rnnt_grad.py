"""rnnt_grad."""

from dataclasses import replace

from ..case import Case, against_plain, core, featured, other_dtypes, small, with_out
from ..inputs import normal, spelled
from .transducer import CHARACTERS, SPEECH, lattice, require_lattice


def rnnt_grad(shape):
    require_lattice(shape)
    return Case(
        "rnnt_grad", spelled(shape), lambda dtype: (normal(shape, dtype), normal(shape[:1], dtype, 1))
    )


MAKERS = {"rnnt_grad": rnnt_grad}


def cases():
    yield from core(*map(rnnt_grad, [(2, 20, 10, 28), (4, 100, 21, 32), SPEECH]))
    yield from against_plain(*map(rnnt_grad, [(4, 100, 21, 32), CHARACTERS, (4, 150, 41, 1000)]))
    yield from (rnnt_grad(CHARACTERS), featured(with_out(rnnt_grad(SPEECH))))
    yield from other_dtypes(rnnt_grad((1, 400, 101, 250)))
    for out in (False, True):
        yield from small(rnnt_grad((2, 4, 4, 10)), out=out)


def other_shapes(rng):
    yield from (rnnt_grad(lattice(rng, 20, 60)), rnnt_grad(lattice(rng, 300, 700)))


def smoke():
    yield replace(rnnt_grad((2, 5, 4, 6)), featured=True)
    yield from core(rnnt_grad((2, 3, 4, 5)), rnnt_grad((2, 5, 4, 6)))
