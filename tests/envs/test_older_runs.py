"""A run from before these behaviours existed goes on without them."""

import numpy as np
import pytest
import torch
import yaml
from helpers import checkpoint, metrics, train

import rlrun
from rlrun.compose.migration import GENERATIONS

AS_BEFORE = [
    "env.action_masks=info",
    "env.seed_globals=false",
    "algo.guard_constant_features=false",
    "algo.robust_statistics=false",
]


def without_newer_keys(run):
    config = yaml.safe_load((run / "config.yaml").read_text())
    for added in (each for generation in GENERATIONS[1:] for each in generation):
        *sections, last = added.key.split(".")
        tree = config
        for section in sections:
            tree = tree.get(section) or {}
        tree.pop(last, None)
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    return run


def test_it_resumes_without_masks_from_a_method(cli):
    run = without_newer_keys(train("Cue", "env=brought_envs:MaskByMethod", "steps=64", *AS_BEFORE))
    outcome = cli("resume", run, "steps=128")
    assert outcome.status == 0 and not checkpoint(run)["spaces"]["masked"] and metrics(run)[-1]["train/return"] < 3


@pytest.mark.parametrize(("is_old", "read"), [(True, 10), (False, 1e-3)])
def test_it_reads_a_constant_feature_as_it_did(is_old, read):
    run = without_newer_keys(train("Constant", "steps=64", *AS_BEFORE)) if is_old else train("Constant", "steps=64")
    inputs = rlrun.load(run)._policy.network.inputs
    assert np.isclose(inputs({"observation": torch.tensor([[1.001]])})["vector"].item(), read, rtol=0.01)
