# What TD3 needs beside a data set.

given:
  data:
    algo: {net: {layer_norm: true}}  # It limits the values of actions that the data don't show.
