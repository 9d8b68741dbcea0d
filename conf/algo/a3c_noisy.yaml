# As sa3c, with noisy output weights in place of noisy activations.

defaults:
  - sa3c
  - _self_

noise: weights
