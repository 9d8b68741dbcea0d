from collections import Counter
from itertools import product

import numpy as np
import pytest
import torch
from helpers import collect, identical, learner_and_collector, spaces_for
from hypothesis import given
from hypothesis import strategies as st

from rlrun.experience.replay import Replay, SumTree, replay_bytes
from rlrun.experience.sequences import SequenceSampler

CPU = torch.device("cpu")


def lived_steps(segments):
    """For each env, its steps in order: what the actor saw, did and got."""
    steps = []
    for env in range(segments[0].reward.shape[1]):
        steps.append([])
        for segment in segments:
            finals = iter(segment.final_observation["observation"][segment.ended.nonzero()[:, 1] == env])
            seen = [*segment.observation["observation"][:, env], segment.last_observation["observation"][env]]
            for time, ended in enumerate(segment.ended[:, env]):
                step = {"seen": seen[time], "led_to": next(finals) if ended else seen[time + 1], "ended": ended}
                fields = {"reward": segment.reward, "terminated": segment.terminated, "action": segment.action}
                steps[-1].append(step | {name: each[time, env].item() for name, each in fields.items()})
    return steps


def brute_force(segments, n_step, gamma):
    expected = {}
    for steps in lived_steps(segments):
        for start, first in enumerate(steps):
            span = steps[start : start + n_step]
            span = span[: next((index + 1 for index, step in enumerate(span) if step["ended"]), n_step)]
            reward = sum(gamma**index * step["reward"] for index, step in enumerate(span))
            discount = 0 if span[-1]["terminated"] else gamma ** len(span)
            expected[str(first["seen"].tolist())] = first["action"], reward, discount, span[-1]["led_to"].tolist()
    return expected


@pytest.mark.parametrize("priority_exponent", [0, 0.6])
@pytest.mark.parametrize("n_step", [1, 3])
@pytest.mark.parametrize(("frame_stack", "capacity"), [(1, 17), (2, 17), (4, 31)])
def test_samples_equal_a_brute_force_reference_over_many_wraps(frame_stack, capacity, n_step, priority_exponent):
    _, collector = learner_and_collector("Numbered", "algo=dqn", f"env.frame_stack={frame_stack}", envs=3)
    replay, segments, sampled = Replay(collector.spaces, capacity, 3, frame_stack, priority_exponent), [], set()
    for _ in range(20):
        segments.append(collect(collector, 2))
        replay.add(segments[-1], segments[-1].reward)
        expected, batch = brute_force(segments, n_step, 0.5), replay.sample(32, n_step, 0.5, 1.0, CPU)
        for index, seen in enumerate(batch.observation["observation"].tolist()):
            numbers = (each[index].item() for each in (batch.sample, batch.reward, batch.discount))
            assert (*numbers, batch.next_observation["observation"][index].tolist()) == expected[str(seen)]
            sampled.add(str(seen))
    assert replay.rows.total > 5 * capacity and len(sampled) > 0.6 * len(expected)


@pytest.mark.parametrize(("frame_stack", "capacity"), [(1, 17), (4, 61)])
def test_sequences_follow_an_episode_to_its_last_observation_and_then_start_another(frame_stack, capacity):
    _, collector = learner_and_collector("Numbered", "algo=dqn", f"env.frame_stack={frame_stack}", envs=3)
    replay, segments, endings = Replay(collector.spaces, capacity, 3, frame_stack), [], 0
    sampler = SequenceSampler(replay)
    for _ in range(20):
        segments.append(collect(collector, 2))
        replay.add(segments[-1], segments[-1].reward)
        lived = {str(step["seen"].tolist()): step for steps in lived_steps(segments) for step in steps}
        batch = sampler.sample(4, 7, CPU)
        shown = batch.observation["observation"]
        assert batch.is_first[0].all() and not any(each[batch.is_first].any() for each in batch[2:])
        for time, column in product(range(1, 7), range(4)):
            step = lived.get(str(shown[time - 1, column].tolist()))
            if batch.is_first[time, column]:
                assert step is None and shown[time, column].flatten()[-1] == 0  # No step follows, and the time is 0.
                continue
            assert torch.equal(shown[time, column], step["led_to"])
            numbers = [each[time, column].item() for each in (batch.sample, batch.reward, batch.terminated)]
            assert numbers == [step["action"], step["reward"], step["terminated"]]
            endings += step["ended"]
    assert replay.rows.total > 3 * capacity and endings > 50


def test_sequences_come_from_an_episode_that_is_longer_than_the_buffer():
    _, collector = learner_and_collector("Counter", "algo=dqn", "env.kwargs.length=100")
    segment, replay = collect(collector, 30), Replay(collector.spaces, 10, 1)
    replay.add(segment, segment.reward)
    batch = SequenceSampler(replay).sample(50, 12, CPU)
    time = batch.observation["observation"][..., 1]
    assert set(time.flatten().tolist()) == set(range(21, 31))
    assert (time.diff(dim=0) == 1)[~batch.is_first[1:]].all()


@pytest.mark.full
def test_atari_stacks_are_rebuilt_across_lost_lives_and_games():
    _, collector = learner_and_collector("Breakout", "algo=dqn", envs=2)
    segment, replay = collect(collector, 300), Replay(collector.spaces, 2000, 2, frame_stack=4)
    assert segment.terminated.sum() > 10
    replay.add(segment, segment.reward)
    lived = {(s["seen"].numpy().tobytes(), s["led_to"].numpy().tobytes()) for e in lived_steps([segment]) for s in e}
    batch = replay.sample(4000, 1, 0.5, 1.0, CPU)
    pairs = zip(batch.observation["observation"].numpy(), batch.next_observation["observation"].numpy(), strict=True)
    assert all((seen.tobytes(), led_to.tobytes()) in lived for seen, led_to in pairs)


def test_a_million_atari_steps_take_about_seven_gigabytes():
    spaces = spaces_for("Pong", "algo=dqn", "env.image_size=84")
    small = Replay(spaces, 1000, 1, frame_stack=4, priority_exponent=0.6)
    arrays = [*small.rows.columns.values(), small.successor, *small.priorities.levels]
    assert 1000 * sum(array.nbytes for array in arrays) == pytest.approx(replay_bytes(spaces, 4, 10**6), rel=1e-3)
    assert 7.0e9 < replay_bytes(spaces, 4, 10**6) < 7.2e9


def test_priorities_decide_how_often_a_step_is_drawn_and_how_much_it_weighs():
    _, collector = learner_and_collector("Constant", "algo=dqn")
    segment, replay = collect(collector, 3), Replay(collector.spaces, 50, 1, priority_exponent=0.5)
    replay.add(segment, segment.reward)
    replay.prioritise(np.array([1, 2, 3]), torch.tensor([1.0, -4.0, 25.0]))
    batch = replay.sample(16_000, 1, 0.5, 1.0, CPU)
    assert {key: count / 2000 for key, count in Counter(batch.ids).items()} == pytest.approx(
        {1: 1, 2: 2, 3: 5}, abs=0.1
    )
    assert dict(zip(batch.ids, batch.weight.tolist(), strict=True)) == pytest.approx({1: 1, 2: 0.5, 3: 0.2}, abs=1e-5)
    segment = collect(collector, 1)
    replay.add(segment, segment.reward)
    assert replay.priorities.weights[4] == pytest.approx(5)  # A new step starts at the highest priority.


@given(st.integers(1, 3000), st.integers(0, 100))
def test_the_sum_tree_agrees_with_a_search_of_the_running_total(size, seed):
    random = np.random.default_rng(seed)
    weights = random.integers(0, 4, size).astype(float)
    weights[random.integers(size)] = 1
    tree, shares = SumTree(size), np.append(random.random(50), 0)
    tree.set(np.arange(size), 9.0)
    tree.set(np.arange(size), weights)
    assert tree.find(shares).tolist() == np.searchsorted(weights.cumsum(), shares * weights.sum(), "right").tolist()
    assert weights[tree.find(np.array([1 - 2**-53]))] > 0


@pytest.mark.parametrize(("env", "frame_stack"), [("Numbered", 2), ("Masked", 1), ("Nested", 1)])
def test_batches_read_in_blocks_equal_those_sampled_one_by_one(env, frame_stack, monkeypatch):
    _, collector = learner_and_collector(env, "algo=dqn", f"env.frame_stack={frame_stack}", envs=3)
    replay, segment = Replay(collector.spaces, 40, 3, frame_stack), collect(collector, 20)
    replay.add(segment, segment.reward)
    monkeypatch.setattr("rlrun.experience.replay.BLOCK_BYTES", 3 * 8 * frame_stack * replay.rows.row_bytes)
    torch.manual_seed(0)
    one_by_one = [replay.sample(8, 3, 0.5, 1.0, CPU) for _ in range(7)]
    torch.manual_seed(0)
    assert identical(list(replay.sample_many(7, 8, 3, 0.5, CPU)), one_by_one)
