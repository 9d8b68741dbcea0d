# A2C with an LSTM and noisy output weights.

defaults:
  - sa3c
  - _self_

name: a3c_noisy         # set by algo=NAME
noise: weights
