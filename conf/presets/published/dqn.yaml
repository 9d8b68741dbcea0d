# DQN as Stable-Baselines3 and its Zoo configure it. An env's entry overrides its family's, which overrides `all`.
#
# Their target update interval is in env steps, and is converted to gradient steps here.

all:
  env: {num_envs: 1}
  algo:
    replay_size: 1_000_000
    learning_starts: 100
    batch_size: 32
    lr: 1.0e-4
    anneal_lr_to: 1.0
    eps: 1.0e-8
    n_step: 1
    tau: 1.0
    target_every: 2_500
    huber_delta: 1.0
    double: false
    dueling: false
    exploration_share: 0.1
    epsilon_end: 0.05
    normalize_observations: false
    scale_rewards: false
    novelty_bonus: 0.0
    noise_repeat: 1
    net: {hidden: [64, 64], convs: [[32, 8, 4], [64, 4, 2], [64, 3, 1]], image_features: 512}

families:
  atari:
    steps: 10_000_000
    algo: {replay_size: 100_000, learning_starts: 100_000, target_every: 250, epsilon_end: 0.01, clip_rewards: true}

envs:
  CartPole:
    steps: 50_000
    algo:
      rollout_steps: 256
      replay_size: 100_000
      learning_starts: 1_000
      updates_per_step: 0.5
      batch_size: 64
      lr: 2.3e-3
      target_every: 128
      exploration_share: 0.16
      epsilon_end: 0.04
      net: {hidden: [256, 256]}
