# The first Dreamer: a Gaussian latent, squared errors, and an actor that learns through the model's dynamics.

defaults:
  - parts/dreamer@_here_
  - _self_

name: dreamer           # set by algo=NAME
