# TD3+BC (Fujimoto and Gu 2021): TD3 on data=PATH alone, with an actor that stays near the data's actions.

defaults:
  - td3
  - _self_

name: td3_bc            # set by algo=NAME
data_share: 1.0
imitation_coef: 0.4     # the paper's 1 / alpha
imitation_updates: null
imitation_floor: 0.0
learning_starts: 0
replay_size: 1          # It stores no steps of its own.
