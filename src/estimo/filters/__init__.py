"""Linear filters, fitted to a whole record or adapting as it arrives."""

from typing import TYPE_CHECKING

from estimo.lazy import exports

if TYPE_CHECKING:
    from estimo.filters.correlation import linear_prediction, wiener, wiener_from_correlation
    from estimo.filters.frequency import FrequencyNLMS
    from estimo.filters.gradient import LMS, NLMS
    from estimo.filters.kalman import Kalman
    from estimo.filters.recursive import RLS
    from estimo.filters.regression import fir_bayes, fir_ml

__all__ = [
    "LMS",
    "NLMS",
    "RLS",
    "FrequencyNLMS",
    "Kalman",
    "fir_bayes",
    "fir_ml",
    "linear_prediction",
    "wiener",
    "wiener_from_correlation",
]

__getattr__ = exports(
    __name__,
    dict.fromkeys(["linear_prediction", "wiener", "wiener_from_correlation"], "correlation")
    | dict.fromkeys(["fir_bayes", "fir_ml"], "regression")
    | {"LMS": "gradient", "NLMS": "gradient", "RLS": "recursive", "FrequencyNLMS": "frequency", "Kalman": "kalman"},
)
