"""A folder for each family of ops: its public functions, its plans and its kernels."""
