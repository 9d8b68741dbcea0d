# A2C with an LSTM and stochastic activations. algo.noise=none gives the noise-free baseline.

defaults:
  - a2c
  - _self_

name: sa3c              # set by algo=NAME
noise: fixed

net:
  activation: leaky_relu
  conv_activation: leaky_relu
  lstm: 128
  branches: 128
