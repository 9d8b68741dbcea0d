"""Writes two years of made-up electricity prices for battery.py, one row for each day and a column for each hour."""

import numpy as np


def year_of_prices(seed: int, solar: float) -> np.ndarray:
    """Mornings and evenings are dear, sunny middays are cheap, and each day has a level of its own."""
    generator, hours = np.random.default_rng(seed), np.arange(24)

    def hump(hour: int, width: float) -> np.ndarray:
        return np.exp(-(((hours - hour) / width) ** 2))

    level, sunshine = generator.normal(45, 8, (365, 1)), generator.uniform(0, solar, (365, 1))
    return level + 25 * hump(8, 2) + 45 * hump(19, 2) - sunshine * hump(13, 3) + generator.normal(0, 5, (365, 24))


if __name__ == "__main__":
    np.savetxt("last_year.csv", year_of_prices(seed=1, solar=30), fmt="%.1f", delimiter=",")
    np.savetxt("this_year.csv", year_of_prices(seed=2, solar=40), fmt="%.1f", delimiter=",")
