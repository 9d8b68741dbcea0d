# Changes to PPO's settings for asynchronous workers. Adam without momentum replaces RMSProp.

all:
  env: {num_envs: 8}
  algo: {workers: 8, rollout_steps: 20, lr: 1.0e-4, betas: [0.0, 0.99], max_grad_norm: 40, warmup_updates: 5_000}
