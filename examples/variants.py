"""Variants of the built-in algorithms: rlrun --config-dir examples algo=spo env=CartPole-v1 steps=5e4"""

from torch import Tensor, nn

from rlrun.algos.ppo import PPO
from rlrun.envs.spaces import Spaces
from rlrun.experience.replay import Batch


class SPO(PPO):
    """Simple policy optimisation (Xie et al. 2025): a quadratic penalty on the ratio takes the place of clipping."""

    def policy_loss(self, ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
        return -(ratio * advantage - advantage.abs() / (2 * clip) * (ratio - 1) ** 2).mean()


class PredictivePPO(PPO):
    """PPO whose features must also predict the next observation. DQN, A2C, TD3 or SAC would do as the base."""

    class Settings(PPO.Settings):
        prediction_coef: float

    def make_head(self, features: int, spaces: Spaces) -> nn.Module:
        return nn.Linear(features, self.policy.inputs.shapes["vector"][0])

    def auxiliary_loss(self, features: Tensor, batch: Batch) -> Tensor:
        target = self.policy.inputs(batch.next_observation)["vector"]
        return self.settings.prediction_coef * (self.head(features) - target).square().mean()
