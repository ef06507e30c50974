"""The limit of an op that stands on NumPy's `matmul`: its products, with nothing between them."""

from unittest import mock

import numpy as np


def replay(call):
    """The call that repeats the products of one `call`, on the same buffers."""
    with mock.patch.object(np, "matmul", wraps=np.matmul) as matmul:
        call()
    products = [(product.args, product.kwargs) for product in matmul.call_args_list]

    def repeat():
        for operands, options in products:
            np.matmul(*operands, **options)

    return repeat
