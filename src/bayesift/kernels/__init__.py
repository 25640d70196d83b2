"""All the Numba code. Kernels allocate nothing and hold no lock: callers bring the memory."""
