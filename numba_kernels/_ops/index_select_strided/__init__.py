"""`index_select_strided` and its gradient."""
