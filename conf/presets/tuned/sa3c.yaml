# Changes to A2C's presets for sa3c and the variants that build on it.

spaces:
  image:
    algo: {net: {lstm: 64, lstm_bypass: true, branches: 64}}

envs:
  Acrobot:  # With normalised observations, this network rarely reaches the goal.
    algo: {normalize_observations: false, net: {hidden: [64], activation: tanh}}
