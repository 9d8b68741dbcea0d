# A2C with an LSTM and noisy output weights.

defaults:
  - sa3c
  - _self_

noise: weights
