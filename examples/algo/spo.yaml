# PPO with the policy loss in variants.py.

defaults:
  - ppo  # with its presets
  - _self_

_target_: variants.SPO
