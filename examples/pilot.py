"""A mediocre rule for LunarLander: rlrun algo=scripted algo.policy=pilot:brake env=LunarLander-v3"""

import numpy as np

NOTHING, LEFT_ENGINE, MAIN_ENGINE, RIGHT_ENGINE = range(4)


def brake(observation):
    """Stay upright and limit the descent, with little heed to the pad."""
    x, _, x_speed, y_speed, angle, spin, *legs_touch = observation
    turn = np.clip(0.1 * x + 0.3 * x_speed, -0.4, 0.4) - angle - 0.5 * spin
    if any(legs_touch):
        return NOTHING
    if y_speed < -0.35 and abs(turn) < 0.3:
        return MAIN_ENGINE
    return RIGHT_ENGINE if turn < -0.1 else LEFT_ENGINE if turn > 0.1 else NOTHING
