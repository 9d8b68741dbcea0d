# DQN, tuned to reach a good score quickly on a CPU. An env's entry overrides its family's, which overrides its spaces'.

spaces:
  image:
    algo:
      net: {convs: [[16, 4, 2], [32, 3, 2]], image_features: 128, image_layer_norm: true}
      replay_size: 100_000
      updates_per_step: 0.0625
      tau: 0.1
  grid:
    algo:
      net: {grid_convs: [[16, 3, 1]], image_features: 128, image_layer_norm: true}
      replay_size: 100_000
      updates_per_step: 0.0625
      tau: 0.05

families:
  atari:
    steps: 400_000
    env: {num_envs: 16, image_size: 42}
    algo:
      clip_rewards: true
      noise_repeat: 1  # Each step already holds its action.
      n_step: 8  # A point comes dozens of steps after the move that earns it.

envs:
  Pong:
    algo:
      net: {convs: [[16, 4, 2], [32, 4, 2], [64, 3, 2]], image_features: 256, image_layer_norm: false}
      learning_starts: 10_000
      updates_per_step: 0.03125
      batch_size: 96
      eps: 1.5e-5
      exploration_share: 0.1
      huber_delta: 1.0
      gamma: 0.98
      tau: 1.0
      target_every: 50
      epsilon_end: 0.01
  CartPole:
    steps: 60_000
  Acrobot:
    steps: 100_000
  LunarLander:
    steps: 280_000
    algo:
      replay_size: 60_000
      updates_per_step: 0.125
      lr: 2.0e-3
      n_step: 5
      tau: 0.1
      scale_rewards: false
      noise_repeat: 1
      huber_delta: 1.0
      epsilon_end: 0.08
      normalize_observations: false
      net: {hidden: [96, 96]}
