# PPO with an LSTM, for partially observable envs.

defaults:
  - ppo
  - _self_

net:
  lstm: 128
