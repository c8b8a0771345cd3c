"""The kernels that solve the linearised step."""
