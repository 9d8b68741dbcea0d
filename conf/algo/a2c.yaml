# Advantage actor-critic: one gradient step on each rollout.

defaults:
  - parts/on_policy@_here_
  - _self_

name: a2c               # set by algo=NAME
_target_: rlrun.algos.a2c.A2C

rollout_steps: 16       # steps per env in each rollout
lr: 1.0e-3              # initial learning rate
anneal_lr_to: 0.02      # fraction of `lr` left at the end of the schedule; 1: constant
value_coef: 1.0         # weight of half the squared value error
entropy_coef: 0.001     # weight of the entropy bonus
normalize_advantages: false  # normalise advantages within each rollout
