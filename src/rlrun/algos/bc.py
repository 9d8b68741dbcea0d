"""Behaviour cloning: maximum likelihood on a data set's actions, or on a teacher's (DAgger; Ross et al. 2011)."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from rlrun.algos.contract import Context, load_states, means, states
from rlrun.algos.optimizer import Optimizer
from rlrun.config.schema import AdamSettings, Count, Decay, Unused, annealed
from rlrun.envs.spaces import Spaces
from rlrun.experience.dataset import Dataset, Examples, ExampleSampler
from rlrun.experience.returns import running_returns
from rlrun.experience.segment import Segment, flatten_time, select, shuffled_minibatches
from rlrun.nets.actor_critic import ActorCritic
from rlrun.nets.policy import State, Tensors
from rlrun.nets.settings import ActorCriticSettings

LABEL = "label"  # among a segment's extras: the teacher's action, as the student would record it
HELD_OUT_BATCH = 0.25  # of the training batch. A row of metrics averages many.

# Of the cloning that comes before PPO or A2C, whose own settings suit other gradients.
FIRST_ADAM = AdamSettings(betas=(0.9, 0.999), eps=1e-5, amsgrad=False, max_grad_norm=1.0)
FIRST_LR, FIRST_BATCH, FIRST_SEQUENCE = 3e-3, 256, 64
HELD_PROBABILITY = 0.55  # of a demonstrated choice, afterwards: it stays the likeliest, and others are still tried
RECENT_EPISODES, SLOW_FADING = 20, 0.03


class BCSettings(ActorCriticSettings, AdamSettings):
    """See conf/algo/bc.yaml."""

    adjustable: ClassVar[frozenset[str]] = ActorCriticSettings.adjustable | {"epochs", "max_grad_norm"}
    learns_from_data: ClassVar = "actions"
    takes_teacher: ClassVar = True

    batch_size: Count
    sequence_length: Count
    held_out: Decay
    epochs: Count

    @property
    def can_be_offline(self) -> bool:
        return True

    def unused(self, spaces: Spaces) -> Unused:
        yield from super().unused(spaces)
        yield from self.unused_without_vectors(spaces)
        yield "on cloning", ["noise", "noise_log_precision"]
        if not self.net.lstm:
            yield "without memory", ["sequence_length"]


def imitation_loss(
    policy: ActorCritic, examples: Examples, loss_of: Callable[[Tensor, Tensor], Tensor] | None = None
) -> tuple[Tensor, State]:
    """The mean of -log pi(a | s), or of `loss_of(dist_params, a)`, and the memory at the sequences' ends."""
    network, lanes = policy.network, examples.episode_start.shape[1]
    output = network(examples.observation, examples.state, examples.episode_start, None, False)
    arguments = output.dist_params, examples.sample
    losses = loss_of(*arguments) if loss_of else -network.head.log_probability(*arguments)
    return losses @ examples.weight, tuple(each[-lanes:].detach() for each in output.state)


class BC:
    """One gradient step on the data for each update. With a teacher, several epochs over the student's own rollout."""

    Settings = BCSettings

    @staticmethod
    def make_policy(settings: BCSettings, spaces: Spaces) -> ActorCritic:
        return ActorCritic(spaces.for_actor, settings)

    def __init__(self, settings: BCSettings, policy: ActorCritic, context: Context) -> None:
        self.settings, self.policy = settings, policy
        self.optimizer = context.make_optimizer(policy.parameters(), settings)
        self.step = context.compiled_step(self.gradient_step)
        self.training = self.held_out = None
        if context.data:
            size, length = settings.batch_size, settings.sequence_length
            training, held_out = context.data.split(settings.held_out)
            training.calibrate(policy.adapt, policy.device)
            self.training = ExampleSampler(training, size, length, policy.initial_state)
            if held_out:
                self.held_out = ExampleSampler(held_out, math.ceil(HELD_OUT_BATCH * size), length, policy.initial_state)

    def update(self, segment: Segment, progress: float) -> dict[str, Tensor | float]:
        lr, policy = self.settings.learning_rate(progress), self.policy
        if self.training is None:
            return {**self._follow_teacher(segment, lr), "train/lr": lr}
        metrics, self.training.state = self.step(self.training.take(policy.device), lr)
        if self.held_out:
            with torch.no_grad():
                metrics["loss/held_out"], self.held_out.state = imitation_loss(
                    policy, self.held_out.take(policy.device)
                )
        return {**metrics, "train/lr": lr}

    def _follow_teacher(self, segment: Segment, lr: float) -> Tensors:
        settings, policy = self.settings, self.policy
        observation, extras = flatten_time(segment.observation), flatten_time(segment.extras)
        policy.adapt(observation)
        sequences = segment.sequences(math.gcd(settings.sequence_length, len(segment.reward)))
        length, count = sequences.shape
        history = []
        for _ in range(settings.epochs):
            for chosen in shuffled_minibatches(sequences, min(math.ceil(length * count / settings.batch_size), count)):
                steps, first = chosen.flatten(), select(extras, chosen[0])
                episode_start, weight = extras["episode_start"][chosen], torch.ones_like(steps) / len(steps)
                examples = Examples(
                    select(observation, steps),
                    extras[LABEL][steps],
                    weight,
                    episode_start,
                    policy.recorded_state(first),
                )
                history.append(self.step(examples, lr)[0])
        return means(history)

    def gradient_step(self, examples: Examples, lr: float) -> tuple[Tensors, State]:
        loss, state = imitation_loss(self.policy, examples)
        return {"loss/imitation": loss.detach(), "loss/grad_norm": self.optimizer.step(loss, lr)}, state

    def state_dict(self) -> dict[str, Any]:
        return states(self, *(part for part in ("optimizer", "training", "held_out") if getattr(self, part)))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        load_states(self, state)


class Demonstrations:
    """The start of PPO or A2C from a data set: a clone that explores, and a loss that holds the policy near it.

    That loss fades as the run goes on, and slowly while its episodes score clearly less than the data's.
    """

    def __init__(self, data: Dataset, policy: ActorCritic, num_envs: int = 1) -> None:
        self.policy, self.sampler = policy, ExampleSampler(data, FIRST_BATCH, FIRST_SEQUENCE, policy.initial_state)
        returns = np.add.reduceat(data.reward, data.starts, dtype=float) if len(data.reward) else None
        self.goal = math.inf if returns is None else returns.mean() - returns.std()
        self.running_return, self.returns = torch.zeros(num_envs), torch.zeros(0)
        self.updates, self.faded = 0, 0.0  # the gradient steps so far, and what they count for

    def clone(self, steps: int, smoothing: float, before_step: Callable[[], None]) -> None:
        self.sampler.data.calibrate(self.policy.adapt, self.policy.device)
        optimizer = Optimizer(self.policy.parameters(), FIRST_ADAM)
        for step in range(steps):
            before_step()
            optimizer.step(self.loss(smoothing, enough=1), annealed(FIRST_LR, 0, step / steps))

    def loss(self, smoothing: float = 0, enough: float = HELD_PROBABILITY) -> Tensor:
        examples = self.sampler.take(self.policy.device)
        soft_loss = partial(self.policy.network.head.soft_loss, smoothing=smoothing, enough=enough)
        loss, self.sampler.state = imitation_loss(self.policy, examples, soft_loss)
        return loss

    def fade(self, segment: Segment, optimizer: Optimizer) -> float:
        """Take note of a rollout, and return the gradient steps that count towards the loss's end."""
        host, updates = segment.on_host, int(optimizer.steps_taken)
        sums, self.running_return = running_returns(host.reward, host.ended, 1, self.running_return)
        self.returns = torch.cat([self.returns, sums[host.ended]])[-RECENT_EPISODES:]
        has_caught_up = optimizer.gather(self.returns.mean()[None]).mean() >= self.goal  # not while that is NaN
        self.faded += (updates - self.updates) * (1 if has_caught_up else SLOW_FADING)
        self.updates = updates
        return self.faded

    def state_dict(self) -> dict[str, Any]:
        counts = {"updates": self.updates, "faded": self.faded, "returns": self.returns.tolist()}
        return states(self, "sampler") | counts | {"running_return": self.running_return}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.sampler.load_state_dict(state["sampler"])
        self.updates, self.faded, self.returns = state["updates"], state["faded"], torch.tensor(state["returns"])
        if state["running_return"].shape == self.running_return.shape:  # Otherwise there were other ranks.
            self.running_return = state["running_return"].cpu()
