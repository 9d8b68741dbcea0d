# DQN for time to a result on a CPU. An env's entry applies over its family's.

families:
  atari:
    steps: 500_000
    env: {num_envs: 16, image_size: 42}
    algo:
      replay_size: 200_000
      learning_starts: 10_000
      updates_per_step: 0.03125
      batch_size: 96
      lr: 5.0e-4
      eps: 1.5e-5
      gamma: 0.98
      n_step: 5
      tau: 1.0
      target_every: 100
      epsilon_end: 0.01
      clip_rewards: true

envs:
  CartPole:
    steps: 60_000
  Acrobot:
    steps: 100_000
  LunarLander:
    steps: 200_000
