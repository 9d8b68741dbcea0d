# PPO with an LSTM, for partially observable envs.

defaults:
  - ppo
  - _self_

name: ppo_lstm          # set by algo=NAME
net:
  lstm: 128
