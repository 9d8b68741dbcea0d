"""Opponents for connect four, and an exhaustive test of a tic-tac-toe player.

rlrun eval RUN eval.opponent=board_games:blocker
python board_games.py RUN
"""

import random
import sys

import numpy as np

ROWS, COLUMNS = 6, 7
STRIDE = ROWS + 1  # bits of a column. The spare one keeps lines from wrapping around.


def has_four(stones):
    pairs = ((stones & stones >> step, step) for step in (1, STRIDE - 1, STRIDE, STRIDE + 1))
    return any(pair & pair >> 2 * step for pair, step in pairs)


def move_values(mine, theirs, depth):
    """By column: positive if a win can be forced within `depth` moves of both players, and more so if sooner."""
    values = {}
    for column in range(COLUMNS):
        if (height := ((mine | theirs) >> STRIDE * column & 2**ROWS - 1).bit_count()) < ROWS:
            after = mine | 1 << STRIDE * column + height
            if has_four(after):
                values[column] = depth
            else:
                values[column] = -max(move_values(theirs, after, depth - 1).values(), default=0) if depth > 1 else 0
    return values


def best_move(observation, depth):
    planes = observation["observation"][::-1].transpose(2, 0, 1)
    mine, theirs = (sum(1 << int(STRIDE * column + row) for row, column in np.argwhere(each)) for each in planes)
    values = move_values(mine, theirs, depth)
    return random.choice([column for column in values if values[column] == max(values.values())])


def blocker(observation):
    """Takes a win, and otherwise a move that leaves the other player none."""
    return best_move(observation, depth=2)


def searcher(observation):
    return best_move(observation, depth=4)


def has_three(plane):
    return any(line.all() for line in (*plane, *plane.T, plane.diagonal(), plane[::-1].diagonal()))


def lost_games(agent, name, board, is_on_turn):
    """The lines of tic-tac-toe from this board that the agent loses. Its own marks are the first plane."""
    is_free = ~board.any(2).ravel()
    if has_three(board[..., 0]) or has_three(board[..., 1]) or not is_free.any():
        return int(has_three(board[..., 1]))
    observation = {"observation": board, "action_mask": is_free.astype(np.int8)}
    lost = 0
    for cell in [agent.act(observation, name=name)] if is_on_turn else np.flatnonzero(is_free):
        after = board.copy()
        after[*divmod(cell, 3), int(not is_on_turn)] = 1
        lost += lost_games(agent, name, after, not is_on_turn)
    return lost


if __name__ == "__main__":
    import rlrun

    for name in ("player_1", "player_2"):
        lost = lost_games(rlrun.load(sys.argv[1]), name, np.zeros((3, 3, 2), np.int8), name == "player_1")
        print(f"As {name}, it loses {lost} lines of play.")
