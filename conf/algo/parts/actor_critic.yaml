# A stochastic policy with a value function.

defaults:
  - /algo/parts/learner@_here_
  - _self_

init_log_std: -0.5      # continuous actions: initial log standard deviation, in units of half the action range
noise: none             # none; weights (NoisyNet); or activation noise: fixed (on z), full (x and z), hierarchical (z, learned prior)
noise_log_precision: 4.0  # s: the activation noise, or its prior, has variance exp(-s)

net:
  shared: null          # policy and value share one encoder; null: only with images, an LSTM or branches. Graphs always share
  lstm: null            # size of an LSTM after the encoder; null: no LSTM
  lstm_bypass: false    # add a skip connection around the LSTM, and normalise the LSTM's input
  branches: null        # size of each of two linear branches, x and z, before the output heads; null: no branches
  crelu: false          # use CReLU instead of LeakyReLU as the branches' activation
  graph: null           # graph network settings; see ppo_gnn.yaml
