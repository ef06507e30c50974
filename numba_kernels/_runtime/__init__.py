"""Running compiled code: jobs, helper threads and recycled memory."""
