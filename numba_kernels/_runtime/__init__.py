"""Running compiled code: kernels and their signatures, the hosts of a call, threads and memory."""
