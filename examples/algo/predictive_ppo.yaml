# PPO with the auxiliary loss in variants.py.

defaults:
  - ppo
  - _self_

_target_: variants.PredictivePPO
prediction_coef: 0.1
net: {shared: true}  # so that the value reads those features too
