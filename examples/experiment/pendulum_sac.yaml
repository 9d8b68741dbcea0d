# @package _global_
# An experiment: rlrun --config-dir examples +experiment=pendulum_sac

defaults:
  - override /algo: sac
  - override /env: Pendulum-v1

steps: 1.5e4
algo:
  lr: 2.0e-3
  net: {hidden: [128, 128]}
wandb:
  tags: [example]

hydra:
  run:
    dir: runs/${algo.name}/${now:%Y-%m-%d_%H-%M-%S}
