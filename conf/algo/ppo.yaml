# Proximal policy optimisation, for discrete and continuous actions.

defaults:
  - parts/on_policy@_here_
  - _self_

_target_: rlrun.algos.ppo.PPO

rollout_steps: 128      # steps of each env between updates
epochs: 8               # passes over each rollout
batch_size: 256         # samples in a minibatch; with memory, made of whole sequences
lr: 1.0e-3              # Adam's learning rate at the start
anneal_lr_to: 0.02      # share of `lr` left at the end of the schedule; 1: constant
clip: 0.2               # how far the probability ratio may leave 1
anneal_clip_to: 1.0     # share of `clip` left at the end of the schedule; 1: constant
value_clip: null        # how far a value may move in one update; null: freely
value_coef: 0.5         # weight of the squared value error
entropy_coef: 0.0       # weight of the entropy bonus
target_kl: null         # end an update after the epoch whose mean KL passes this; null: never
normalize_advantages: true  # standardise advantages within each minibatch
