"""erf(x) = x * U / (|x| * U + V), for polynomials U and V in |x|.

V / (|x| * U) is erfc / erf. As that falls, the rounding errors of both polynomials stop mattering, where a
plain rational function would scatter by several ulp around 1. The fits are within 2.0e-8 and 2.9e-17.
Their common scale keeps the constant terms just below 2, where a rounding is relatively smallest.
"""

from __future__ import annotations

from ..._compiler.functions import traced
from ..costs import POLYNOMIAL, costs
from ..vector import Vector, fma
from .exact import absolute
from .steps import clamp, polynomial

_SINGLE = (
    (1.9656365, -0.40371037, 0.2991017, 0.08952225, 0.0347228, 0.0028702158, 0.012501972, -0.0030038953,
     0.0016160592),
    (1.742, -2.3234127, 1.2493768, -0.33838218, 0.046132028, -0.0025310065),
)  # fmt: skip
_DOUBLE = (
    (1.9193729632294667, -0.5136503151115699, 0.4228523823195145, 0.07121591242078809, 0.04527083716407615,
     0.015054123798334677, 0.009965816526746532, 0.0023642272644368916, 0.0008190698481979814,
     0.0005006229527109362, 9.242251284605298e-05, -1.9658333837747746e-05, 8.857401926699236e-05,
     -8.079919314832226e-05, 7.796744027094707e-05, -5.9765024228904827e-05, 3.837580055430732e-05,
     -1.9821129080515118e-05, 8.231911946872556e-06, -2.699515941257077e-06, 6.872901850597587e-07,
     -1.3129413292589676e-07, 1.78691363478038e-08, -1.5564493316450634e-09, 6.736227814767269e-11),
    (1.7009999999999998, -2.3745837027486174, 1.4553934818131313, -0.5114758363117842, 0.11271870983400227,
     -0.015949526505622657, 0.0014149260566046434, -7.194284483802145e-05, 1.605003648222569e-06),
)  # fmt: skip


@traced
@costs(POLYNOMIAL)
def erf(x: Vector) -> Vector:
    """It is odd to the bit, and never beyond 1."""
    limit = x.by_precision(3.92, 5.923)  # from there on erf rounds to 1, and there the ratio does too
    x = clamp(x, -limit, limit)
    size = absolute(x)
    u, v = (polynomial(size, table) for table in x.by_precision(_SINGLE, _DOUBLE))
    return x * u / fma(size, u, v)
