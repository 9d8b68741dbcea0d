# What DQN, TD3 and SAC share.

defaults:
  - /algo/parts/learner@_here_
  - _self_

rollout_steps: 4        # steps of each env between rounds of updates
replay_size: 300_000    # rows in the buffer: one for each step, and env.frame_stack for each episode's start
learning_starts: 2_000  # steps stored before the first update
updates_per_step: 0.25  # gradient steps for each env step, whatever the number of envs
batch_size: 128         # samples for each gradient step
lr: 1.0e-3              # Adam's learning rate at the start
anneal_lr_to: 0.05      # share of `lr` left at the end of the schedule; 1: constant
gamma: 0.99             # discount for each step
clip_rewards: false     # limit rewards to [-1, 1] for learning; reported returns stay raw
n_step: 3               # rewards summed before the target bootstraps
tau: 0.02               # share of the way that a target network moves to its online one; 1: a copy
target_every: 2         # gradient steps between those moves
prioritized: false      # sample steps by the size of their last error
priority_exponent: 0.6  # with priorities: 0 is uniform, 1 is proportional to the error
importance_exponent: 0.4  # with priorities: how much of their bias is undone at first; it rises to 1

net: {hidden: [128, 128], activation: relu}
