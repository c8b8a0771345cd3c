"""Newton's step for a few unknowns that have lower bounds."""

import numpy as np

from occufrl._inputs import Floats
from occufrl._late import optimize


def bounded_newton_step(hessian: Floats, slope: Floats, lower: Floats, accuracy: float) -> Floats:
    """The d ≥ lower that maximises ⟨slope, d⟩ − ½ dᵀ·hessian·d.

    The matrix is positive definite, but for errors of `accuracy` times its diagonal.
    """
    scales = 1 / np.sqrt(np.abs(hessian.diagonal()))
    curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2 * np.outer(scales, scales))
    roots = np.sqrt(curvatures.clip(accuracy))
    right = axes.T @ (scales * slope) / roots
    step = scales * (axes @ (right / roots))
    if (step < lower).any():
        size = float(np.linalg.norm(right))
        bounds = lower / scales / size, np.inf
        fit = optimize.lsq_linear(roots[:, None] * axes.T, right / size, bounds, "bvls", tol=1e-14)
        step = np.where(fit.active_mask, lower, size * scales * fit.x)
    return np.asarray(step)
