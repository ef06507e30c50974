"""`index_select` and its gradient: a gather and a scatter."""
