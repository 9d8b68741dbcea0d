"""What an encoder is given: parts in their own shapes, grids as images, and constant features left small."""

import numpy as np
import pytest
import torch
from brought_envs import PartsEncoder, Shows
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from helpers import SMALL, checkpoint, full
from torch import nn

import rlrun
from rlrun.nets.encoders import ConvNet
from rlrun.nets.normalizer import GuardedNormalizer, Normalizer

BOARD = np.arange(60, dtype=np.float32).reshape(4, 5, 3)
TILES = np.arange(6).reshape(2, 3) % 4
SPACE = Dict(
    board=Box(0, 60, BOARD.shape),
    camera=Box(0, 255, (16, 20), np.uint8),
    side=Discrete(2),
    tiles=MultiDiscrete(np.full((2, 3), 4)),
)
SHOWN = {"board": BOARD, "camera": np.zeros((16, 20), np.uint8), "side": 1, "tiles": TILES}


def trained(*overrides):
    arguments = [*SMALL, "steps=64", "algo.normalize_observations=false", *overrides]
    return rlrun.train(arguments, env=lambda: Shows(SPACE, SHOWN))


def given_to_the_encoder(*overrides):
    rlrun.load(trained("algo.encoder._target_=brought_envs.PartsEncoder", *overrides)).act(SHOWN)
    return {name.removeprefix("observation."): each[0].numpy() for name, each in PartsEncoder.seen.items()}


@pytest.mark.parametrize("algo", ["ppo", "dqn", full("dreamer")])
def test_an_encoder_can_read_each_part_in_its_own_shape(algo):
    expected = {"board": BOARD, "camera": np.zeros((1, 16, 20)), "side": [0, 1], "tiles": np.eye(4)[TILES]}
    np.testing.assert_equal(given_to_the_encoder(f"algo={algo}"), expected)


def test_grids_become_images_by_a_setting(monkeypatch):
    monkeypatch.setattr(PartsEncoder, "reads_parts", False)
    assert given_to_the_encoder().keys() == {"camera", "vector"}
    given = given_to_the_encoder("algo.net.grid_convs=[[8,3,1]]")
    np.testing.assert_equal(given["board"], BOARD.transpose(2, 0, 1))
    np.testing.assert_equal(given["tiles"], np.eye(4)[TILES].transpose(2, 0, 1))
    assert given["vector"].tolist() == [0, 1]
    kernels = {each.shape for each in checkpoint(trained("algo.net.grid_convs=[[8,3,1]]"))["policy"].values()}
    assert {(8, 3, 3, 3), (8, 4, 2, 3), (16, 1, 4, 4)} <= kernels


@pytest.mark.parametrize("rows", [3, 1000])
def test_a_constant_feature_that_moves_a_little_stays_small_and_others_are_untouched(rows):
    constants, guarded, plain = (
        torch.tensor([0, 1e-3, 0.1, 1, -37.3, 1e6 / 3]),
        GuardedNormalizer((8,)),
        Normalizer((8,)),
    )
    for batch in torch.randn(20, rows, 2, generator=torch.Generator().manual_seed(0)):
        for normalizer in (guarded, plain):
            normalizer.update(torch.cat([constants.expand(rows, -1), batch * 1e-3 + torch.tensor([0, 100])], 1))
    loaded = GuardedNormalizer((8,))
    loaded.load_state_dict(plain.state_dict())
    moved = torch.cat([constants * 1.001 + 1e-3, torch.tensor([1e-3, 100.001])])
    assert guarded(moved)[:6].abs().max() < 3e-3 and plain(moved)[:6].abs().min() > 9
    assert torch.equal(guarded(moved)[6:], plain(moved)[6:]) and torch.equal(loaded(moved), guarded(moved))


@pytest.mark.parametrize("layer_norm", [False, True])
def test_layer_norm_makes_the_image_features_independent_of_their_layers_scale(layer_norm):
    torch.manual_seed(0)
    policy = rlrun.load(trained(f"algo.net.image_layer_norm={layer_norm}"))._policy
    (network,) = (each for each in policy.modules() if isinstance(each, ConvNet))
    images, (linear,) = torch.randn(4, 1, 16, 20), (each for each in network.layers if isinstance(each, nn.Linear))
    before = network(images)
    with torch.no_grad():
        linear.weight *= 3
        linear.bias *= 3
    torch.testing.assert_close(network(images), before * (1 if layer_norm else 3), atol=1e-3, rtol=1e-3)
