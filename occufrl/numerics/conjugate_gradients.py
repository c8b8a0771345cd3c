"""Conjugate gradients with a diagonal preconditioner, as the steps of its loop."""

from occufrl._inputs import Floats
from occufrl.jit.compiling import leaf
from occufrl.jit.vectors import add_multiple, dot


@leaf
def start_search(residual: Floats, diagonal: Floats, solution: Floats, search: Floats) -> float:
    """x = 0 and p = r/diagonal. Returns the size Σ r²/diagonal."""
    for k in range(search.size):
        solution[k], search[k] = 0.0, residual[k] / diagonal[k]
    return dot(residual, search)


@leaf
def conjugate_step(
    residual: Floats, diagonal: Floats, solution: Floats, search: Floats, image: Floats, size: float
) -> tuple[float, float]:
    """Given image = A·p, move x along p and make p conjugate. Returns the length and next size."""
    length = size / dot(search, image)
    add_multiple(solution, length, search)
    add_multiple(residual, -length, image)
    for k in range(image.size):
        image[k] = residual[k] / diagonal[k]
    following = dot(residual, image)
    for k in range(image.size):
        search[k] = image[k] + following / size * search[k]
    return length, following
