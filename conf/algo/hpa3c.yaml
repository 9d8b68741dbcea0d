# As sa3c, with a learned noise size and a prior from the previous step.

defaults:
  - sa3c
  - _self_

noise: hierarchical
noise_log_precision: 6.0
