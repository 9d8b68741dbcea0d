"""Learning actors and values from trajectories that the world model imagines."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rlrun.algos.contract import Context, load_states, states
from rlrun.algos.dreamer.policy import Behaviours, ClippedHead, OneHotHead
from rlrun.algos.dreamer.settings import DreamerSettings
from rlrun.algos.dreamer.world_model import WorldModel
from rlrun.algos.off_policy import TargetNetwork
from rlrun.config.schema import annealed
from rlrun.experience.returns import lambda_returns, survival
from rlrun.nets.policy import Tensors, to_device


class ImaginedRollout(NamedTuple):
    """Each is [time, member, start, ...]. Time has H + 1 states, the real one first, and H actions."""

    features: Tensor
    reward: Tensor  # on arriving at each state
    continuation: Tensor  # the probability that the episode goes on from there
    action: Tensor  # its code
    entropy: Tensor  # of the choice; zero where an action is only held
    log_probability: Tensor | None = None  # likewise; only for REINFORCE


def clip_to_median(gradient: Tensor, limit: float) -> Tensor:
    """Shortens each row of [member, start, ...] to at most `limit` times the median length of that member's rows."""
    length = gradient.norm(dim=2, keepdim=True)
    longest = limit * length.sort(1).values[:, length.shape[1] // 2, None]
    return torch.where(length > longest, gradient * longest / length, gradient)


def imagine(
    model: WorldModel,
    behaviours: Behaviours,
    start: Tensor,
    horizon: int,
    reinforce: bool = False,
    gradient_limit: float | None = None,
) -> ImaginedRollout:
    """Let each member act for `horizon` steps from each row of `start` [start, feature].

    Gradients reach the actor through the dynamics, or with `reinforce` through the log-probabilities alone.
    """
    members, head = len(behaviours.holds), behaviours.head
    through_dynamics = torch.is_grad_enabled() and not reinforce
    features = [start.expand(members, -1, -1)]
    memory, latent = features[0].flatten(0, 1).split(model.dynamics.widths, 1)
    noise = model.dynamics.noise(horizon, latent)
    holds = to_device(torch.tensor(behaviours.holds), start.device)
    is_holding = (torch.arange(horizon, device=start.device)[:, None] % holds > 0)[..., None, None]
    actions: list[Tensor] = []
    dist_params = []
    for time in range(horizon):
        state = features[-1].detach()
        dist_params.append(behaviours(state, model.mask(state)))
        action = head.draw_code(dist_params[-1])
        if any(time % hold for hold in behaviours.holds):
            action = torch.where(is_holding[time], actions[-1], action)
        actions.append(action.detach() if reinforce else action)
        with torch.set_grad_enabled(through_dynamics):
            code = action.clamp(-1, 1) if isinstance(head, ClippedHead) else action
            if through_dynamics and gradient_limit:  # A few chaotic trajectories would otherwise drown all the others.
                code = code.clone()
                code.register_hook(lambda gradient: clip_to_median(gradient, gradient_limit))
            memory, latent = model.dynamics.imagine(memory, latent, code.flatten(0, 1), noise[time])
        features.append(torch.cat([memory, latent], 1).view_as(features[0]))
    path, codes, distributions = torch.stack(features), torch.stack(actions), torch.stack(dist_params)
    with torch.set_grad_enabled(through_dynamics):
        reward, continuation = model.outcome(path)
    is_chosen, log_probability = ~is_holding[..., 0], None
    if reinforce:
        assert isinstance(head, ClippedHead | OneHotHead)
        log_probability = head.log_probability(distributions, codes) * is_chosen
    entropy = head.entropy(distributions, codes) * is_chosen
    return ImaginedRollout(path, model.scalar.mean(reward), continuation.sigmoid(), codes, entropy, log_probability)


class ReturnRange(nn.Module):
    """For each member, a moving average of the distance from the returns' 5th percentile to their 95th."""

    RATE = 0.01
    range: Tensor

    def __init__(self, members: int, device: torch.device) -> None:
        super().__init__()
        self.register_buffer("range", torch.zeros(members, 1, device=device))

    def forward(self, returns: Tensor) -> Tensor:
        """Takes in [time, member, start], and gives the divisor. It is at least 1, so noise is never amplified."""
        values = returns.detach().transpose(0, 1).flatten(1)
        rank = round(0.05 * (values.shape[1] - 1)) + 1
        spread = values.topk(rank).values[:, -1:] - values.topk(rank, largest=False).values[:, -1:]
        return self.range.lerp_(spread, self.RATE).clamp(min=1)


class BehaviourLearner:
    """Trains actors and their value networks on imagined rollouts."""

    def __init__(self, settings: DreamerSettings, model: WorldModel, behaviours: Behaviours, context: Context) -> None:
        self.settings, self.model, self.behaviours = settings, model, behaviours
        self.actor_optimizer = context.make_optimizer(behaviours.actor.parameters(), settings)
        self.value_optimizer = context.make_optimizer(behaviours.critic.parameters(), settings)
        self.target = TargetNetwork(behaviours.critic)
        self.return_range = ReturnRange(len(behaviours.holds), model.largest_reward.device)
        self.reinforce = settings.uses_reinforce(context.spaces)
        self.compiled_step = context.compiled_step(self.gradient_step)

    def step(self, start: Tensor, progress: float) -> Tensors:
        metrics = self.compiled_step(start, annealed(1.0, self.settings.anneal_lr_to, progress))
        self.target.update(self.settings.tau)
        return metrics

    def gradient_step(self, start: Tensor, lr_share: float) -> Tensors:
        settings, members = self.settings, len(self.behaviours.holds)
        rollout = imagine(self.model, self.behaviours, start, settings.horizon, self.reinforce, settings.gradient_limit)
        actor_loss, value_loss = self.losses(rollout)
        # One mean for each member, summed: so a member learns as it would alone.
        self.actor_optimizer.step(members * actor_loss, lr_share * settings.actor_lr)
        self.value_optimizer.step(members * value_loss, lr_share * settings.value_lr)
        return {"policy": actor_loss.detach(), "value": value_loss.detach(), "entropy": rollout.entropy.detach().mean()}

    def losses(self, rollout: ImaginedRollout) -> tuple[Tensor, Tensor]:
        """The actor ascends the lambda-return G, and the value regresses on it. Steps count by their survival."""
        settings, scalar, critic = self.settings, self.model.scalar, self.behaviours.critic
        if settings.slow_value_coef is None:
            outputs, value = critic(rollout.features[:-1].detach()), scalar.mean(self.target.network(rollout.features))
        else:
            outputs = critic(rollout.features.detach())
            value = scalar.mean(critic(rollout.features) if rollout.features.requires_grad else outputs.detach())
            outputs = outputs[:-1]
        discount = settings.gamma * rollout.continuation[:-1]
        returns = lambda_returns(rollout.reward[:-1], value, discount, settings.gae_lambda)
        weight = survival(discount.detach())

        objective = returns
        if rollout.log_probability is not None:
            objective = rollout.log_probability * (returns - value[:-1])
        if settings.scale_returns:
            objective = objective / self.return_range(returns)
        error = scalar.loss(outputs, returns.detach())
        if settings.slow_value_coef:
            slow_value = scalar.mean(self.target.network(rollout.features[:-1].detach()))
            error = error + settings.slow_value_coef * scalar.loss(outputs, slow_value)
        return -(weight * (objective + settings.entropy_coef * rollout.entropy)).mean(), (weight * error).mean()

    def state_dict(self) -> dict[str, Any]:
        scaling = ["return_range"] if self.settings.scale_returns else []
        return states(self, "actor_optimizer", "value_optimizer", "target", *scaling)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        load_states(self, state)
