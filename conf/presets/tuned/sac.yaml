# SAC, tuned to reach a good score quickly on a CPU. An env's entry overrides its family's.

families:
  mujoco:
    algo: {learning_starts: 5_000, batch_size: 256, n_step: 2, tau: 0.04, net: {hidden: [256, 256], layer_norm: true}}

envs:
  Pendulum:
    steps: 20_000
  LunarLanderContinuous:
    steps: 160_000
    algo:
      learning_starts: 10_000
      updates_per_step: 0.125
      lr: 2.0e-3
      gamma: 0.995  # With a lower discount factor or less entropy, the policy hovers and never lands.
      target_entropy: -0.25
      n_step: 8
      scale_rewards: false
      tau: 0.05
  BipedalWalker:
    steps: 300_000
    algo: {learning_starts: 10_000, clip_rewards: true, scale_rewards: false}
