# A sweep over two learning rates and three seeds, two jobs at a time: rlrun --config-name examples/sweep.yaml

defaults:
  - algo: ppo
  - env: CartPole-v1
  - _self_
  - override hydra/launcher: joblib

steps: 5e4

hydra:
  mode: MULTIRUN
  launcher:
    n_jobs: 2
  sweep:
    dir: runs/rates-${now:%Y-%m-%d_%H-%M-%S}
  sweeper:
    params:
      algo.lr: 1e-3,3e-4
      seed: range(1,4)
