"""Live and reserved bytes over time, in bounded space."""

import numpy as np
from numpy.typing import NDArray

# About one for each pixel of the plot. Even, since points merge in pairs.
MAX_POINTS = 1024


class Series:
    """Each point is the highest value over `events_per_point` events, so no peak is lost."""

    def __init__(self) -> None:
        self.events = 0
        self.events_per_point = 1
        self._peaks = np.zeros((2, MAX_POINTS), np.int64)

    def extend(self, live: NDArray[np.int64], reserved: NDArray[np.int64]) -> None:
        """Takes the values after each of some more events."""
        start, self.events = self.events, self.events + len(live)
        while self.events > MAX_POINTS * self.events_per_point:
            merged = self._peaks.reshape(2, -1, 2).max(axis=2)
            self._peaks = np.hstack([merged, np.zeros_like(merged)])
            self.events_per_point *= 2
        points = np.arange(start, self.events) // self.events_per_point
        for peaks, values in zip(self._peaks, (live, reserved), strict=True):
            np.maximum.at(peaks, points, values)

    @property
    def live(self) -> NDArray[np.int64]:
        return self._filled(0)

    @property
    def reserved(self) -> NDArray[np.int64]:
        return self._filled(1)

    def _filled(self, row: int) -> NDArray[np.int64]:
        return self._peaks[row, : -(-self.events // self.events_per_point)]
