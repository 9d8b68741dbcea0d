import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rlrun.experience.returns import advantages, running_returns


def column(*values):
    return torch.tensor(values, dtype=torch.float64)[:, None]


def test_advantages_against_numbers_worked_out_by_hand():
    # Step 1 is cut by a time limit and step 3 terminates. The one-step errors are 1.0, 3.0, 2.0 and 2.0.
    estimates = advantages(
        reward=column(1, 2, 3, 4),
        value=column(0.5, 1, 2, 2),
        next_value=column(1, 4, 2, 99),
        discount=column(0.5, 0.5, 0.5, 0),
        trace=column(0.8, 0, 0.8, 0),
    )
    assert estimates.flatten().tolist() == pytest.approx([1 + 0.4 * 3, 3, 2 + 0.4 * 2, 2])


numbers = st.floats(-10, 10)
endings = st.sampled_from([None, None, "terminated", "truncated"])


@given(
    st.lists(st.tuples(numbers, numbers, numbers, endings), min_size=1, max_size=12), st.floats(0, 1), st.floats(0, 1)
)
def test_advantages_are_the_decayed_sum_of_errors_within_an_episode(steps, gamma, gae_lambda):
    reward, value, next_value, ending = zip(*steps, strict=True)
    discount = [gamma * (each != "terminated") for each in ending]
    expected = []
    for start in range(len(steps)):
        expected.append(0.0)
        for time in range(start, len(steps)):
            error = reward[time] + discount[time] * next_value[time] - value[time]
            expected[-1] += (gamma * gae_lambda) ** (time - start) * error
            if ending[time]:
                break
    trace = [gae_lambda * (each is None) for each in ending]
    estimates = advantages(*(column(*each) for each in (reward, value, next_value, discount, trace)))
    assert estimates.flatten().tolist() == pytest.approx(expected, abs=1e-9)


def test_running_returns_restart_with_each_episode_and_carry_over():
    sums, carried = running_returns(column(1, 1, 1), column(0, 1, 0).bool(), 0.5, column(4)[0])
    assert (sums.flatten().tolist(), carried.tolist()) == ([3, 2.5, 1], [1])
