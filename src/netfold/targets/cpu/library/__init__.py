"""A model as a C library: an object file that needs only libc, libm and pthreads, its header and an example."""
