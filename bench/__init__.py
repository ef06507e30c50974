"""The benchmark suite. `python -m bench --help` lists its options."""
