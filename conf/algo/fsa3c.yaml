# As sa3c, with noise on both branches.

defaults:
  - sa3c
  - _self_

noise: full
