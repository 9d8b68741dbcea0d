# A2C with an LSTM and stochastic activations. algo.noise=none gives the noise-free baseline.

defaults:
  - a2c
  - _self_

name: sa3c              # set by algo=NAME
noise: fixed

novelty_bonus: 0.0      # These variants explore by their own noise.
net:
  activation: leaky_relu
  conv_activation: leaky_relu
  lstm: 128
  branches: 128
