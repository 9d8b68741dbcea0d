# A2C in workers that share weights.

defaults:
  - a2c
  - _self_

workers: 2
