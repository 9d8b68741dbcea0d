# A stochastic policy with a value function.

defaults:
  - /algo/parts/learner@_here_
  - _self_

init_log_std: -0.5      # continuous actions: first log deviation, in half action ranges
noise: none             # none; weights; or on the branches: fixed (z), full (x and z), hierarchical (z, with a prior)
noise_log_precision: 4.0  # s: the branches' noise, or its prior, has variance exp(-s)

net:
  shared: null          # one encoder for policy and value; null: with images, an LSTM or branches. Graphs always share
  lstm: null            # units of an LSTM after the encoder; null: no memory
  lstm_bypass: false    # the encoder's features also go round the LSTM, which reads them standardised
  branches: null        # units of each of two linear branches, x and z, before the outputs; null: none
  crelu: false          # read the branches through CReLU instead of LeakyReLU
  graph: null           # see ppo_gnn.yaml
