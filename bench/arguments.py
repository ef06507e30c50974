"""The command line of `python -m bench`."""

import argparse
from pathlib import Path

from . import cases
from .case import DTYPES
from .contenders import CONTENDERS
from .measure import WARM_UP_SECONDS


def positive(text):
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def shape(text):
    return tuple(map(positive, text.strip("(),").split(",")))


def checkout(text):
    if not Path(text, "numba_kernels", "__init__.py").exists():
        raise argparse.ArgumentTypeError(f"{text} is no checkout of numba_kernels")
    return Path(text).resolve()


def _parser(description):
    parser = argparse.ArgumentParser(prog="python -m bench", description=description)
    add, ops = parser.add_argument, sorted({case.op for case in cases.Catalogue().cases()})
    add("--op", action="append", default=[], choices=ops, metavar="OP", help=", ".join(ops))
    add("--group", action="append", default=[], choices=cases.GROUPS, help="default: all but slow")
    add("--match", action="append", default=[], metavar="TEXT", help="only cases with this in their name")
    add("--seed", type=int, default=0, help="draws the layouts and the neighbours")
    add("--shape", type=shape, help="race --op on this shape alone, such as 300,5000")
    add("--dtype", choices=DTYPES, help="with --shape; default: float32")
    add("--axis", type=int, help="with --shape; default: the op's own")
    add("--contender", action="append", choices=CONTENDERS, help="default: all but onednn")
    add("--baseline", type=checkout, metavar="PATH", help="race another checkout of this package too")
    add("--threads", type=positive, help="cores for every contender; default: all")
    add("--rounds", type=positive, default=3, help="turns that each contender takes on each case")
    add("--warm-up", type=float, default=WARM_UP_SECONDS, help="seconds before each turn")
    add("--quick", action="store_true", help="skip memory")
    add("--prepare", action="store_true", help="time nothing: compile, check, and keep the twins' answers")
    add("--smoke", action="store_true", help="tiny cases, to prove that the suite runs")
    add("--list", action="store_true", help="name the chosen cases, and run nothing")
    add("--resume", action="store_true", help="go on with a run, and repeat the cases that we failed")
    add("--save", type=Path, help="default: in bench/results, latest.json for a full run")
    return parser


def parse(description):
    """(the options, their catalogue, the cases that they choose from it)."""
    parser = _parser(description)
    options = parser.parse_args()
    if options.shape and len(options.op) != 1:
        parser.error("--shape takes one --op")
    if not options.shape and (options.dtype or options.axis is not None):
        parser.error("--dtype and --axis go with --shape")
    if "baseline" in (options.contender or ()) and not options.baseline:
        parser.error("the contender baseline takes --baseline PATH")
    own = options.shape and (options.op[0], options.shape, options.dtype or "float32", options.axis)
    catalogue = cases.Catalogue(options.seed, options.smoke, own)
    try:
        chosen = cases.chosen(catalogue, options.op, options.group, options.match)
    except ValueError as error:
        parser.error(str(error))
    if not chosen:
        parser.error("no case fits these options")
    return options, catalogue, chosen
