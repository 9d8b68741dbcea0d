# A2C as RL Baselines3 Zoo configures it. An env's entry overrides its family's, which overrides `all`.
#
# Differences: Adam without momentum replaces RMSProp. On Pendulum, LunarLanderContinuous and BipedalWalker, the Zoo
# explores with gSDE and turns orthogonal initialisation off; rlrun uses Gaussian noise, and always initialises so.
# `value_coef` multiplies half the squared error here, so it is twice the Zoo's.

all:
  env: {num_envs: 1}
  algo:
    rollout_steps: 5
    lr: 7.0e-4
    anneal_lr_to: 1.0
    betas: [0.0, 0.99]
    gae_lambda: 1.0
    entropy_coef: 0.0
    novelty_bonus: 0.0
    bounds_coef: 0.0
    init_log_std: 0.0
    normalize_observations: false
    normalize_rewards: false
    net: {convs: [[32, 8, 4], [64, 4, 2], [64, 3, 1]], image_features: 512}

families:
  atari:
    steps: 10_000_000
    env: {num_envs: 16}
    algo: {entropy_coef: 0.01, value_coef: 0.5, clip_rewards: true, eps: 3.0e-3}  # the square root of RMSProp's epsilon
  mujoco:
    algo: &normalized {normalize_observations: true, normalize_rewards: true}

envs:
  CartPole:
    steps: 500_000
    env: {num_envs: 8}
  Acrobot:
    steps: 500_000
    env: {num_envs: 16}
    algo: *normalized
  MountainCar:
    env: {num_envs: 16}
    algo: *normalized
  LunarLander:
    steps: 200_000
    env: {num_envs: 8}
    algo: {lr: 8.3e-4, anneal_lr_to: 0.0, gamma: 0.995, entropy_coef: 1.0e-5}
  LunarLanderContinuous:
    steps: 5_000_000
    env: {num_envs: 4}
    algo: &continuous {<<: *normalized, rollout_steps: 8, anneal_lr_to: 0.0, gae_lambda: 0.9, value_coef: 0.8}
  Pendulum:
    env: {num_envs: 8}
    algo: {<<: *continuous, gamma: 0.9}
  BipedalWalker:
    steps: 5_000_000
    env: {num_envs: 16}
    algo: {<<: *continuous, lr: 9.6e-4}
  Humanoid:
    steps: 2_000_000
  Swimmer:
    algo: {gamma: 0.9999}
