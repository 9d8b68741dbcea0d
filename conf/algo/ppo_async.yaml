# PPO with asynchronous workers that update shared weights, and a value-function warm-up.

defaults:
  - ppo
  - _self_

name: ppo_async         # set by algo=NAME
workers: 2
warmup_updates: 32
