# Changes to PPO's presets for graphs.

families:
  graph:
    steps: 60_000
    env: {num_envs: 16}
    algo:
      rollout_steps: 16
      batch_size: 64
      epochs: 2
      lr: 3.0e-3
      gamma: 0.8
      gae_lambda: 0.5
      entropy_coef: 0.03
      normalize_observations: false
