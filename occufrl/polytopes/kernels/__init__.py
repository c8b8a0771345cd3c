"""The kernels of the certificates, and of confidence polytopes. Numba is imported on first use."""

from typing import TYPE_CHECKING

from occufrl.jit import on_first_use

if TYPE_CHECKING:
    from occufrl.polytopes.kernels.quadratic import quadratic_gap as quadratic_gap
    from occufrl.polytopes.kernels.stationarity import accepts as accepts
    from occufrl.polytopes.kernels.stationarity import advantage_errors as advantage_errors
    from occufrl.polytopes.kernels.stationarity import certify_powers as certify_powers
    from occufrl.polytopes.kernels.stationarity import certify_triples as certify_triples
    from occufrl.polytopes.kernels.stationarity import follow as follow
    from occufrl.polytopes.kernels.stationarity import follow_rows as follow_rows
else:
    __getattr__ = on_first_use(__name__, "stationarity", "quadratic")
