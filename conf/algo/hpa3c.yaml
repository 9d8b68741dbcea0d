# A2C with an LSTM and stochastic activations whose hierarchical prior comes from the previous step.

defaults:
  - sa3c
  - _self_

name: hpa3c             # set by algo=NAME
noise: hierarchical
noise_log_precision: 6.0
