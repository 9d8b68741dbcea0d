# Changes to TD3's presets for the modular policy, whose updates cost about twice as much.

envs:
  BipedalWalker:
    steps: 500_000
    env: {num_envs: 16}
    algo: {updates_per_step: 0.125, lr: 1.5e-3, n_step: 5, tau: 0.04}
