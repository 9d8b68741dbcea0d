# TD3 as RL Baselines3 Zoo configures it. An env's entry overrides `all`.
#
# `all` is the Zoo's entry for MuJoCo. Stable-Baselines3's own defaults start learning at step 100, and add no noise.

all:
  env: {num_envs: 1}
  algo:
    rollout_steps: 1
    replay_size: 1_000_000
    learning_starts: 10_000
    updates_per_step: 1.0
    batch_size: 256
    anneal_lr_to: 1.0
    eps: 1.0e-8
    n_step: 1
    tau: 0.005
    exploration_noise: 0.1
    bounds_coef: 0.0
    normalize_observations: false
    scale_rewards: false
    novelty_bonus: 0.0
    noise_repeat: 1
    net: {hidden: [400, 300]}

envs:
  Pendulum:
    steps: 20_000
    algo: &small_tasks {gamma: 0.98, replay_size: 200_000}
  LunarLanderContinuous:
    steps: 300_000
    algo: *small_tasks
  BipedalWalker:
    algo: *small_tasks
  Humanoid:
    steps: 2_000_000
  Swimmer:
    algo: {gamma: 0.9999}
