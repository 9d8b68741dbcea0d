# PPO as RL Baselines3 Zoo configures it. An env's entry applies over its family's, and that over `all`.

all:
  env: {num_envs: 1}
  algo:
    rollout_steps: 2048
    epochs: 10
    batch_size: 64
    lr: 3.0e-4
    anneal_lr_to: 1.0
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
