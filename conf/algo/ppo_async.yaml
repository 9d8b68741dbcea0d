# PPO in workers that share weights, after a warm-up of the value.

defaults:
  - ppo
  - _self_

workers: 2
warmup_updates: 32
