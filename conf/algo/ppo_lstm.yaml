# PPO with an LSTM, for envs that hide part of their state.

defaults:
  - ppo
  - _self_

net:
  lstm: 128
