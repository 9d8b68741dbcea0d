"""Checks of the world model: imagined against real returns, and pictures of its open-loop predictions."""

import torch
from torch import Tensor
from torch.nn import functional

from rlrun.algos.contract import Pictures
from rlrun.algos.dreamer.behaviour import imagine
from rlrun.algos.dreamer.policy import DreamerPolicy
from rlrun.algos.dreamer.settings import DreamerSettings
from rlrun.experience.returns import survival
from rlrun.experience.segment import Segment, flatten_time
from rlrun.experience.sequences import Sequences, SequenceSampler
from rlrun.nets.inputs import VECTOR
from rlrun.nets.policy import Tensors

CONTEXT_STEPS, PREDICTED_STEPS = 5, 15
CANDIDATES, SHOWN = 32, 3
TILE_SIDE = 64  # Smaller frames are enlarged, by whole pixels.
MOST_NUMBERS = 64
GAP = 6  # pixels


@torch.no_grad()
def imagined_and_real_return(
    policy: DreamerPolicy, segment: Segment, reward: Tensor, settings: DreamerSettings
) -> Tensors:
    """The discounted rewards of a fresh segment's first steps: as imagined from its first state, and as they came."""
    steps = min(settings.horizon, len(reward))
    rollout = imagine(policy.model, policy.behaviour, segment.extras["features"][0], steps)
    weight = survival(settings.gamma * ~segment.truncated[:steps])  # The model knows nothing of time limits.
    predicted = survival(rollout.continuation[1:, 0]) * rollout.reward[1:, 0] * policy.model.reward_unit
    real = survival((~segment.terminated[:steps]).float()) * reward[:steps]
    return {
        "train/imagined_return": (weight * predicted).sum(0).mean(),
        "train/real_return": (weight * real).sum(0).mean(),
    }


@torch.no_grad()
def open_loop(policy: DreamerPolicy, batch: Sequences, context_steps: int) -> Tensors:
    """What the decoder gives, [time * batch, ...], when only the first observations are seen and then the actions."""
    dynamics = policy.model.dynamics
    features = list(policy.observe(batch, noisy=False)[0][:context_steps])
    memory, latent = features[-1].split(dynamics.widths, 1)
    for action in policy.behaviour.head.code(batch.sample)[context_steps:]:
        memory, latent = dynamics.imagine(memory, latent, action, torch.zeros_like(latent))
        features.append(torch.cat([memory, latent], 1))
    return policy.model.decoder(torch.cat(features))


def open_loop_pictures(policy: DreamerPolicy, sampler: SequenceSampler) -> Pictures:
    """For each image, and for the vector: a few stretches of time, the real one above the predicted one."""
    batch = _within_one_episode(sampler.sample(CANDIDATES, CONTEXT_STEPS + PREDICTED_STEPS, policy.device))
    inputs, observation = policy.model.inputs, flatten_time(batch.observation)
    context_steps = min(CONTEXT_STEPS, len(batch.reward) // 2)
    pictures = {}
    for name, predicted in open_loop(policy, batch, context_steps).items():
        if name == VECTOR:
            pair = _heat_map(policy.model.read(observation)[name]), _heat_map(predicted)
        else:
            reader = inputs.image_reader(name)
            pair = _frames(reader.picture(reader.plain(observation[name])), reader.picture(reader.restore(predicted)))
        real, imagined = (each.unflatten(0, batch.reward.shape) for each in pair)
        tiled = _tiled(real, imagined, context_steps)
        pictures[f"open_loop.{name}"] = (255 * tiled.clamp(0, 1)).byte().movedim(0, 2).cpu().numpy()
    return pictures


def _within_one_episode(batch: Sequences) -> Sequences:
    """The sequences that stay longest within one episode, as far as all of them do."""
    lengths, chosen = (batch.is_first.cumsum(0) == 1).sum(0).topk(SHOWN)
    observation = {name: each[: lengths[-1], chosen] for name, each in batch.observation.items()}
    return Sequences(observation, *(each[: lengths[-1], chosen] for each in batch[1:]))


def _frames(real: Tensor, predicted: Tensor) -> tuple[Tensor, Tensor]:
    """Enlarged, and brightened if their range starts below zero."""
    shifted = torch.cat([real, predicted]) - real.min().clamp(max=0)
    enlarged = functional.interpolate(shifted, scale_factor=max(1, TILE_SIDE // max(real.shape[2:])))
    return enlarged[: len(real)], enlarged[len(real) :]


def _heat_map(vectors: Tensor) -> Tensor:
    """A band for each number: blue below zero, red above."""
    level = (vectors[:, None, :MOST_NUMBERS, None] / 2).tanh()
    colours = torch.cat([1 + level.clamp(max=0), 1 - level.abs(), 1 - level.clamp(min=0)], 1)
    return functional.interpolate(colours, scale_factor=(max(2, TILE_SIDE // level.shape[2]), TILE_SIDE // 2))


def _tiled(real: Tensor, predicted: Tensor, context_steps: int) -> Tensor:
    """[time, sequence, 3, height, width] each -> [3, height, width], with a gap where the observations stop."""

    def padded(tiles: Tensor, right: int, below: int) -> Tensor:
        return functional.pad(tiles, (0, right, 0, below), value=0.5)

    pairs = torch.cat([padded(real, 1, 1), padded(predicted, 1, GAP)], 3)
    columns = list(pairs.transpose(1, 2).flatten(2, 3))
    columns[context_steps - 1] = padded(columns[context_steps - 1], GAP, 0)
    return torch.cat(columns, 2)
