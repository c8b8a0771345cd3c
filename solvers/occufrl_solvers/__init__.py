"""The built-in solvers. Unlike a plug-in, they also use the kernels and internals of `occufrl`."""
