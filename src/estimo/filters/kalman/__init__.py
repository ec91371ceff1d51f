"""The Kalman filter and smoother."""

from estimo.filters.kalman.filter import Kalman, KalmanFit
from estimo.filters.kalman.track import Track

__all__ = ["Kalman", "KalmanFit", "Track"]
