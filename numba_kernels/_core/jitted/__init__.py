"""What the overloads share, which make the ops callable in a user's `@njit` function.

An overload has two halves. While Numba types the call, the first checks the types and picks the kernels.
The second is glue that Numba compiles: it checks values, finds a destination and calls the kernels, whose
addresses it takes as an argument. It is a plan made afresh on each call, for one thread and C order.
"""
