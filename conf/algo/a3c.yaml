# A2C with asynchronous workers that update shared weights.

defaults:
  - a2c
  - _self_

name: a3c               # set by algo=NAME
workers: 2
