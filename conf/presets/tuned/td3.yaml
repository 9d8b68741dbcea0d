# TD3, tuned to reach a good score quickly on a CPU.

envs:
  Pendulum:
    steps: 15_000
    env: {num_envs: 4}
    algo: {learning_starts: 1_000, updates_per_step: 0.5, lr: 3.0e-3, gamma: 0.98, tau: 0.05, net: {hidden: [64, 64]}}
  LunarLanderContinuous:
    steps: 160_000
    algo: {learning_starts: 5_000, updates_per_step: 0.125, batch_size: 192, lr: 2.0e-3, n_step: 5, exploration_noise: 0.3, scale_rewards: false}
  BipedalWalker:
    steps: 300_000
    algo: {learning_starts: 10_000, clip_rewards: true, scale_rewards: false}
