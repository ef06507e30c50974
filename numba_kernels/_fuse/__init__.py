"""`fuse`. A call is traced onto a tape, which is read into a graph, which is scheduled as stages."""
