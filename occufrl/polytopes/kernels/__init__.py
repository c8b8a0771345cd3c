"""The kernels of the certificates, and of confidence polytopes. Numba is imported on first use."""

from typing import TYPE_CHECKING

from occufrl.jit import on_first_use

if TYPE_CHECKING:
    from occufrl.polytopes.kernels.advantages import *
    from occufrl.polytopes.kernels.complementarity import *
    from occufrl.polytopes.kernels.reach import *
    from occufrl.polytopes.kernels.shared_rows import *
    from occufrl.polytopes.kernels.stationarity import *
else:
    __getattr__ = on_first_use(
        __name__, "stationarity", "advantages", "shared_rows", "reach", "complementarity"
    )
