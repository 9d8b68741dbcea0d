import numpy as np
import pytest
import tiny_envs
import torch
from helpers import settings_for, spaces_for
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import Categorical, Normal

from rlrun.envs.spaces import Actions, stack
from rlrun.nets.encoders import ConvNet
from rlrun.nets.heads import build_head
from rlrun.nets.inputs import Inputs
from rlrun.nets.normalizer import Normalizer
from rlrun.nets.policy import to_tensors


@pytest.mark.parametrize(
    ("layout", "channels", "lit"), [("first", 3, 2), ("last", 3, 2), ("grey", 1, 0), ("stacked", 6, 5)]
)
def test_a_marked_pixel_reaches_its_place_scaled_once(layout, channels, lit):
    env, spaces = tiny_envs.Marked(layout), spaces_for("Marked", f"env.kwargs.layout={layout}")
    batch = to_tensors(stack([spaces.encode(*env.reset(seed=0))]), torch.device("cpu"))
    image = Inputs(spaces, normalize=False)(batch)["observation"]
    assert image.shape == (1, channels, 40, 60)
    assert image.nonzero().tolist() == [[0, lit, 7, 11 + 30 * env.cue]] and image.max() == 1


@pytest.mark.parametrize("shape", [(1, 16, 16), (3, 16, 300), (3, 400, 600)])
def test_images_of_any_size_give_a_network_of_modest_size(shape):
    network = ConvNet(shape, settings_for("Marked", "preset=none").algo.net)
    assert network(torch.zeros(2, *shape)).shape == (2, 256)
    assert sum(parameter.numel() for parameter in network.parameters()) < 2e6


@given(st.lists(st.integers(1, 20), min_size=1, max_size=5))
def test_the_normalizer_does_not_depend_on_how_data_is_batched(sizes):
    data = 1000 + 3 * torch.randn(sum(sizes), 2, generator=torch.Generator().manual_seed(0))
    normalizer = Normalizer((2,))
    for batch in data.split(sizes):
        normalizer.update(batch)
    assert normalizer.mean.numpy() == pytest.approx(data.mean(0).numpy(), abs=1e-3)
    assert normalizer.variance.numpy() == pytest.approx(data.var(0, correction=0).numpy(), abs=1e-2)


def test_choices_of_different_sizes_match_torchs_distributions_and_are_sampled_in_proportion():
    torch.manual_seed(0)
    head = build_head(Actions("MultiDiscrete", (2,), "int64", (0, 0), (1, 2)))
    features = torch.randn(1, 5).expand(20_000, 5)
    parameters = head(features, mask=None)
    sample = head.sample(parameters, explore=True)
    references = [Categorical(logits=each) for each in features.split([2, 3], 1)]
    torch.testing.assert_close(head.entropy(parameters), sum(each.entropy() for each in references))
    expected = sum(each.log_prob(sample[:, index]) for index, each in enumerate(references))
    torch.testing.assert_close(head.log_probability(parameters, sample), expected)
    for index, reference in enumerate(references):
        torch.testing.assert_close(sample[:, index].bincount() / 20_000, reference.probs[0], atol=0.015, rtol=0)


def test_the_gaussian_matches_torchs_and_respects_half_open_bounds():
    head = build_head(Actions("Box", (2,), "float32", (3.0, -np.inf), (np.inf, np.inf)), init_log_std=0.5)
    parameters = head(torch.randn(100, 2), mask=None)
    sample, reference = head.sample(parameters, explore=True), Normal(parameters, head.log_std.exp())
    torch.testing.assert_close(head.log_probability(parameters, sample), reference.log_prob(sample).sum(1))
    torch.testing.assert_close(head.entropy(parameters), reference.entropy().sum(1))
    action = head.action(sample)
    assert action[:, 0].min() == 3 and torch.equal(action[:, 1], sample[:, 1])
