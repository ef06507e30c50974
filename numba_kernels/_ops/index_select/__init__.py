"""`index_select`, its strided form, and their gradients."""
