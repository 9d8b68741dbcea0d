# Behaviour cloning, from data=PATH or from teacher=RUN, for any kind of action.

defaults:
  - parts/actor_critic@_here_
  - _self_

name: bc                # set by algo=NAME
_target_: rlrun.algos.bc.BC

batch_size: 256         # steps in each gradient step; with an LSTM and data=, at least 8 sequences
lr: 2.0e-3              # initial learning rate
anneal_lr_to: 0.02      # fraction of `lr` left at the end of the schedule; 1: constant
max_grad_norm: 1.0
sequence_length: 64     # with an LSTM: steps of backpropagation through time
held_out: 0.1           # with data=: the share of the episodes that are only measured, as loss/held_out
rollout_steps: 64       # with teacher=: steps per env in each rollout
epochs: 4               # with teacher=: passes over each rollout
