# Changes to PPO's presets for graphs.

families:
  graph:
    steps: 60_000
    env: {num_envs: 16}
    algo:
      rollout_steps: 16
      batch_size: 64
      epochs: 2
      gamma: 0.95
      gae_lambda: 0.8
      entropy_coef: 0.01
      normalize_observations: false
