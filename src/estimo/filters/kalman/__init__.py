"""The Kalman filter and smoother."""

from typing import TYPE_CHECKING

from estimo.lazy import exports

if TYPE_CHECKING:
    from estimo.filters.kalman.filter import Kalman
    from estimo.filters.kalman.fitted import KalmanFit
    from estimo.filters.kalman.track import Track

__all__ = ["Kalman", "KalmanFit", "Track"]

__getattr__ = exports(__name__, {"Kalman": "filter", "KalmanFit": "fitted", "Track": "track"})
