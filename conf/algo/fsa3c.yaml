# A2C with an LSTM and fully stochastic activations: noise on both branches.

defaults:
  - sa3c
  - _self_

name: fsa3c             # set by algo=NAME
noise: full
