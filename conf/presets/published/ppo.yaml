# PPO as RL Baselines3 Zoo configures it. An env's entry overrides its family's, which overrides `all`.
#
# Differences: the Zoo explores with gSDE on Pendulum and MountainCarContinuous, and rlrun with Gaussian noise, so
# MountainCarContinuous's gSDE log std of -3.29 is left out. rlrun always uses orthogonal initialisation, which the Zoo
# turns off for MountainCarContinuous and for the MuJoCo envs with ReLU networks. Standard deviations here are in units
# of half the action range, so `init_log_std` is converted for envs whose half range is not 1.

all:
  env: {num_envs: 1}
  algo:
    rollout_steps: 2048
    epochs: 10
    batch_size: 64
    lr: 3.0e-4
    anneal_lr_to: 1.0
    gamma: 0.99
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
    env: {num_envs: 8}
    algo:
      rollout_steps: 128
      epochs: 4
      batch_size: 256
      lr: 2.5e-4
      anneal_lr_to: 0.0
      clip: 0.1
      anneal_clip_to: 0.0
      entropy_coef: 0.01
      clip_rewards: true
  mujoco:
    algo: &normalized {normalize_observations: true, normalize_rewards: true}

envs:
  CartPole:
    steps: 100_000
    env: {num_envs: 8}
    algo:
      rollout_steps: 32
      epochs: 20
      batch_size: 256
      lr: 1.0e-3
      anneal_lr_to: 0.0
      anneal_clip_to: 0.0
      gamma: 0.98
      gae_lambda: 0.8
  LunarLander: &lunar_lander
    env: {num_envs: 16}
    algo: {rollout_steps: 1024, epochs: 4, gamma: 0.999, gae_lambda: 0.98, entropy_coef: 0.01}
  LunarLanderContinuous: *lunar_lander
  Acrobot:
    env: {num_envs: 16}
    algo:
      <<: *normalized
      rollout_steps: 256
      epochs: 4
      gae_lambda: 0.94
  Pendulum:
    steps: 100_000
    env: {num_envs: 4}
    algo:
      rollout_steps: 1024
      lr: 1.0e-3
      gamma: 0.9
      init_log_std: -0.693  # 0 - ln 2
  MountainCar:
    env: {num_envs: 16}
    algo:
      <<: *normalized
      rollout_steps: 16
      epochs: 4
      gae_lambda: 0.98
  MountainCarContinuous:
    steps: 20_000
    algo:
      <<: *normalized
      rollout_steps: 8
      epochs: 10
      batch_size: 256
      lr: 7.77e-5
      max_grad_norm: 5
      gamma: 0.9999
      gae_lambda: 0.9
      clip: 0.1
      value_coef: 0.19
      entropy_coef: 0.00429
  BipedalWalker:
    steps: 5_000_000
    env: {num_envs: 32}
    algo:
      <<: *normalized
      gamma: 0.999
      clip: 0.18
  BipedalWalkerHardcore:
    steps: 100_000_000
    env: {num_envs: 16}
    algo:
      <<: *normalized
      lr: 2.5e-4
      anneal_lr_to: 0.0
      anneal_clip_to: 0.0
      entropy_coef: 0.001
  HalfCheetah:
    algo:
      rollout_steps: 512
      epochs: 20
      batch_size: 64
      lr: 2.0633e-5
      max_grad_norm: 0.8
      gamma: 0.98
      gae_lambda: 0.92
      clip: 0.1
      value_coef: 0.58096
      entropy_coef: 4.01762e-4
      init_log_std: -2.0
      net: {hidden: [256, 256], activation: relu}
  Hopper:
    algo:
      rollout_steps: 512
      epochs: 5
      batch_size: 32
      lr: 9.80828e-5
      max_grad_norm: 0.7
      gamma: 0.999
      gae_lambda: 0.99
      clip: 0.2
      value_coef: 0.835671
      entropy_coef: 2.29519e-3
      init_log_std: -2.0
      net: {hidden: [256, 256], activation: relu}
  Walker2d:
    algo:
      rollout_steps: 512
      epochs: 20
      batch_size: 32
      lr: 5.05041e-5
      max_grad_norm: 1
      gamma: 0.99
      gae_lambda: 0.95
      clip: 0.1
      value_coef: 0.871923
      entropy_coef: 5.85045e-4
  Humanoid:
    steps: 10_000_000
    algo:
      rollout_steps: 512
      epochs: 5
      batch_size: 256
      lr: 3.56987e-5
      max_grad_norm: 2
      gamma: 0.95
      gae_lambda: 0.9
      clip: 0.3
      value_coef: 0.431892
      entropy_coef: 2.38306e-3
      init_log_std: -1.084  # -2 - ln 0.4
      net: {hidden: [256, 256], activation: relu}
  HumanoidStandup:
    steps: 10_000_000
    algo:
      rollout_steps: 512
      epochs: 20
      batch_size: 32
      lr: 2.55673e-5
      max_grad_norm: 0.7
      gamma: 0.99
      gae_lambda: 0.9
      clip: 0.3
      value_coef: 0.430793
      entropy_coef: 3.62109e-6
      init_log_std: -1.084  # -2 - ln 0.4
      net: {hidden: [256, 256], activation: relu}
  InvertedPendulum:
    algo:
      rollout_steps: 32
      epochs: 5
      batch_size: 64
      lr: 2.22425e-4
      max_grad_norm: 0.3
      gamma: 0.999
      gae_lambda: 0.9
      clip: 0.4
      value_coef: 0.19816
      entropy_coef: 1.37976e-7
      init_log_std: -1.099  # 0 - ln 3
  InvertedDoublePendulum:
    algo:
      rollout_steps: 128
      epochs: 10
      batch_size: 512
      lr: 1.55454e-4
      max_grad_norm: 0.5
      gamma: 0.98
      gae_lambda: 0.8
      clip: 0.4
      value_coef: 0.695929
      entropy_coef: 1.05057e-6
  Reacher:
    algo:
      rollout_steps: 512
      epochs: 5
      batch_size: 32
      lr: 1.04019e-4
      max_grad_norm: 0.9
      gamma: 0.9
      gae_lambda: 1.0
      clip: 0.3
      value_coef: 0.950368
      entropy_coef: 7.52585e-8
  Swimmer:
    env: {num_envs: 4}
    algo:
      rollout_steps: 1024
      batch_size: 256
      lr: 6.0e-4
      gamma: 0.9999
      gae_lambda: 0.98
