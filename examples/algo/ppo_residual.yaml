# PPO with the network in residual.py.

defaults:
  - ppo
  - _self_

encoder:
  _target_: residual.ResidualEncoder
  width: 32
  blocks: 2
