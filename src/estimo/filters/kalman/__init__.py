"""The Kalman filter and smoother."""

from estimo.filters.kalman.filter import Kalman
from estimo.filters.kalman.fitted import KalmanFit
from estimo.filters.kalman.track import Track

__all__ = ["Kalman", "KalmanFit", "Track"]
