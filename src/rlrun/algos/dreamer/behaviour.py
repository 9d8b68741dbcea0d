"""Learning actors and values from trajectories that the world model imagines."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from rlrun.algos.contract import Context, load_states, states
from rlrun.algos.dreamer.settings import DreamerSettings
from rlrun.algos.off_policy import TargetNetwork
from rlrun.config.schema import annealed
from rlrun.experience.returns import lambda_returns, survival
from rlrun.nets.dreaming import Behaviours
from rlrun.nets.policy import Tensors, to_device
from rlrun.nets.world_model import WorldModel


class ImaginedRollout(NamedTuple):
    """Each is [time, member, start, ...]. Time has H + 1 states, the real one first, and H actions."""

    features: Tensor
    reward: Tensor  # on arriving at each state
    continuation: Tensor  # the probability that the episode goes on from there
    action: Tensor  # its code
    entropy: Tensor  # of the choice; zero where an action is only held


def imagine(model: WorldModel, behaviours: Behaviours, start: Tensor, horizon: int) -> ImaginedRollout:
    """Let each member act for `horizon` steps from each row of `start` [start, feature]."""
    members, head = len(behaviours.holds), behaviours.head
    features = [start.expand(members, -1, -1)]
    memory, latent = features[0].flatten(0, 1).split(model.dynamics.widths, 1)
    noise = torch.randn(horizon, *latent.shape, device=start.device)
    holds = to_device(torch.tensor(behaviours.holds), start.device)
    is_holding = (torch.arange(horizon, device=start.device)[:, None] % holds > 0)[..., None, None]
    actions: list[Tensor] = []
    parameters = []
    for time in range(horizon):
        seen = features[-1].detach()
        parameters.append(behaviours(seen, model.mask(seen)))
        action = head.draw_code(parameters[-1])
        if any(time % hold for hold in behaviours.holds):
            action = torch.where(is_holding[time], actions[-1], action)
        actions.append(action)
        memory, latent = model.dynamics.imagine(memory, latent, action.flatten(0, 1), noise[time])
        features.append(torch.cat([memory, latent], 1).view_as(features[0]))
    path = torch.stack(features)
    reward, continuation = model.outcome(path)
    codes = torch.stack(actions)
    entropy = head.entropy(torch.stack(parameters), codes) * ~is_holding[..., 0]
    return ImaginedRollout(path, reward, continuation.sigmoid(), codes, entropy)


class BehaviourLearner:
    """Trains actors and their value networks on imagined rollouts."""

    def __init__(self, settings: DreamerSettings, model: WorldModel, behaviours: Behaviours, context: Context) -> None:
        self.settings, self.model, self.behaviours = settings, model, behaviours
        self.actor_optimizer = context.make_optimizer(behaviours.actor.parameters(), settings)
        self.value_optimizer = context.make_optimizer(behaviours.critic.parameters(), settings)
        self.target = TargetNetwork(behaviours.critic)
        self.imagine = context.compiled(imagine)

    def step(self, start: Tensor, progress: float) -> Tensors:
        """The actor ascends w G through the frozen model and value, and the value regresses on G."""
        settings, behaviours = self.settings, self.behaviours
        dream = self.imagine(self.model, behaviours, start, settings.horizon)
        discount = settings.gamma * dream.continuation[:-1]
        value = self.target.network(dream.features)
        returns = lambda_returns(dream.reward[:-1], value, discount, settings.gae_lambda)
        weight = survival(discount.detach())
        # One mean for each member, summed: so a member learns as it would alone.
        members, share = len(behaviours.holds), annealed(1, settings.anneal_lr_to, progress)

        actor_loss = -(weight * (returns + settings.entropy_coef * dream.entropy)).mean()
        self.actor_optimizer.step(members * actor_loss, share * settings.actor_lr)

        error = behaviours.critic(dream.features[:-1].detach()) - returns.detach()
        value_loss = 0.5 * (weight * error.square()).mean()
        self.value_optimizer.step(members * value_loss, share * settings.value_lr)
        self.target.update(settings.tau)
        return {"policy": actor_loss.detach(), "value": value_loss.detach(), "entropy": dream.entropy.detach().mean()}

    def state_dict(self) -> dict[str, Any]:
        return states(self, "actor_optimizer", "value_optimizer", "target")

    def load_state_dict(self, state: dict[str, Any]) -> None:
        load_states(self, state)
