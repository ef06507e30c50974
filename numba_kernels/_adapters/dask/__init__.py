"""The ops on the chunks of Dask arrays."""
