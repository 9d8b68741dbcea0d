"""Kuhn poker as a turn-based PettingZoo env, with a simple opponent and an exact measure of a policy.

rlrun env=kuhn:KuhnPoker out=runs/kuhn
rlrun eval runs/kuhn eval.opponent=kuhn:honest
python kuhn.py runs/kuhn
"""

import sys
from itertools import permutations

import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete
from pettingzoo import AECEnv

JACK, QUEEN, KING = range(3)
PLAYERS = ["first", "second"]
TURNS = ["", "p", "b", "pb"]  # what a player may have heard: p for a pass, b for a bet


def winnings(cards, bids):
    """Of the first player, once the bidding is over."""
    if bids.endswith("bp"):  # a fold
        return 1 if bids == "bp" else -1
    stake = 2 if "b" in bids else 1
    return stake if cards[0] > cards[1] else -stake


class KuhnPoker(AECEnv):
    """Each player stakes a chip and gets one of three cards, then passes (0) or bets another chip (1)."""

    def __init__(self):
        self.possible_agents, self.metadata = PLAYERS, {"name": "kuhn_poker"}
        self.observation_spaces = {agent: MultiDiscrete([3, len(TURNS)]) for agent in PLAYERS}
        self.action_spaces = {agent: Discrete(2) for agent in PLAYERS}

    def observation_space(self, agent):
        return self.observation_spaces[agent]

    def action_space(self, agent):
        return self.action_spaces[agent]

    def reset(self, seed=None, options=None):
        self.cards, self.bids = np.random.default_rng(seed).permutation(3)[:2], ""
        self.agents, self.agent_selection = list(PLAYERS), PLAYERS[0]
        self.rewards, self._cumulative_rewards = dict.fromkeys(PLAYERS, 0), dict.fromkeys(PLAYERS, 0)
        self.terminations, self.truncations = dict.fromkeys(PLAYERS, False), dict.fromkeys(PLAYERS, False)
        self.infos = {agent: {} for agent in PLAYERS}

    def observe(self, agent):
        return np.array([self.cards[PLAYERS.index(agent)], TURNS.index(self.bids) if self.bids in TURNS else 0])

    def step(self, action):
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        self.bids += "pb"[action]
        self.agent_selection = PLAYERS[len(self.bids) % 2]
        if self.bids not in TURNS:
            won = winnings(self.cards, self.bids)
            self.rewards, self.terminations = {"first": won, "second": -won}, dict.fromkeys(PLAYERS, True)
            self._accumulate_rewards()


def honest(observation):
    """An opponent that bets with the king, and never bluffs."""
    return int(observation[0] == KING)


def exploitability(bets):
    """The chips a hand that the best reply wins, over both seats. `bets[card, bids]` is the chance of a bet."""

    def best_reply(seat, card, bids, chances):
        """`chances` has, for each deal with this card, the probability of that deal and of the other's bids."""
        if bids not in TURNS:
            return sum(chance * winnings(deal, bids) * (-1) ** seat for deal, chance in chances.items())
        if len(bids) % 2 == seat:
            return max(best_reply(seat, card, bids + bid, chances) for bid in "pb")
        betting = {deal: chance * bets[deal[1 - seat], bids] for deal, chance in chances.items()}
        passing = {deal: chance - betting[deal] for deal, chance in chances.items()}
        return best_reply(seat, card, bids + "b", betting) + best_reply(seat, card, bids + "p", passing)

    deals = list(permutations(range(3), 2))
    hands = [(seat, card) for seat in range(2) for card in range(3)]
    return sum(best_reply(s, card, "", {deal: 1 / 6 for deal in deals if deal[s] == card}) for s, card in hands) / 2


def betting_odds(agent, draws=10_000):
    """Of a trained agent, from its samples."""
    return {
        (card, bids): agent.act(np.tile([card, turn], (draws, 1)), sample=True, name=PLAYERS[len(bids) % 2]).mean()
        for card in range(3)
        for turn, bids in enumerate(TURNS)
    }


if __name__ == "__main__":
    import rlrun

    print(f"Exploitability: {exploitability(betting_odds(rlrun.load(sys.argv[1]))):.3f} chips a hand")
