# What SAC needs beside a data set.

given:
  data:
    algo:
      temperature_start: 0.003  # A larger entropy bonus would outweigh a goal that ends the episode.
      net: {layer_norm: true}   # It limits the values of actions that the data don't show.
