# A2C with asynchronous workers that update shared weights.

defaults:
  - a2c
  - _self_

workers: 2
