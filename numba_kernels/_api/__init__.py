"""The public functions: each checks, normalises, allocates and launches."""
