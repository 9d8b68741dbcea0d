# REINFORCE, as written in reinforce.py.

defaults:
  - parts/actor_critic@_here_  # rlrun's settings for the network and for Adam
  - _self_

_target_: reinforce.Reinforce
rollout_steps: 128
lr: 1e-2
gamma: 0.98
net: {hidden: [32], shared: true}
