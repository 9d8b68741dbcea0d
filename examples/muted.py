"""A PettingZoo wrapper, which shows how much of a team's score comes from talking.

rlrun env=pettingzoo:mpe/simple_speaker_listener-v4 env.wrappers=muted.MutedSpeaker
"""

from pettingzoo.utils import BaseParallelWrapper


class MutedSpeaker(BaseParallelWrapper):
    def step(self, actions):
        return super().step(actions | {"speaker_0": 0})
