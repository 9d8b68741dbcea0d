# DQN for time to a result on a CPU. An env's entry applies over its family's.

families:
  atari:
    steps: 400_000
    env: {num_envs: 16, image_size: 42}
    algo:
      replay_size: 100_000
      learning_starts: 10_000
      updates_per_step: 0.03125
      batch_size: 96
      eps: 1.5e-5
      exploration_share: 0.1
      gamma: 0.98
      n_step: 8
      tau: 1.0
      target_every: 50
      epsilon_end: 0.01
      clip_rewards: true

envs:
  CartPole:
    steps: 60_000
  Acrobot:
    steps: 100_000
  LunarLander:
    steps: 200_000
