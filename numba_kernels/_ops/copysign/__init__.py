"""`copysign`, its gradient and its ufunc."""
