# Changes to PPO's presets for graphs.

families:
  graph:
    steps: 150_000
    env: {num_envs: 32}
    algo: {rollout_steps: 32, epochs: 3, lr: 2.0e-3, gamma: 0.95, gae_lambda: 0.8, entropy_coef: 0.01, normalize_observations: false}
