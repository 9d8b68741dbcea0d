# Proximal policy optimisation, for discrete and continuous actions.

defaults:
  - parts/on_policy@_here_
  - _self_

name: ppo               # set by algo=NAME
_target_: rlrun.algos.ppo.PPO

rollout_steps: 128      # steps per env in each rollout; beyond 32 envs, this default falls, down to 16
epochs: 8               # passes over each rollout
batch_size: 256         # minibatch size in steps, whole sequences with an LSTM; beyond 32 envs, this default grows with the rollout
lr: 1.0e-3              # initial learning rate
anneal_lr_to: 0.02      # fraction of `lr` left at the end of the schedule; 1: constant
gamma: auto             # discount factor; auto: it rises from min_gamma to max_gamma as episodes grow past 300 steps
clip: 0.2               # clip range of the probability ratio
anneal_clip_to: 1.0     # fraction of `clip` left at the end of the schedule; 1: constant
value_clip: null        # clip range of the value's change in one update; null: no clipping
value_coef: 0.5         # weight of the squared value error
entropy_coef: auto      # weight of the entropy bonus; auto: discrete_entropy_coef or continuous_entropy_coef
anneal_entropy_to: 1.0  # fraction of that weight left at the end of the schedule; 1: constant
target_kl: null         # stop an update after an epoch whose mean KL exceeds this; null: no early stopping
adaptive_kl: null       # scale the learning rate, by 0.01 to 10, so that the KL stays near this, such as 0.01; null: off
recompute_advantages: false  # before each epoch, with the value function as it is by then
normalize_advantages: true  # normalise advantages within each minibatch
