"""The public functions. Each reads as its method."""
