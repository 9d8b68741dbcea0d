# Double Q-learning, as written in double_q.py.

defaults:
  - parts/off_policy@_here_  # rlrun's settings for the network, Adam, the replay buffer and the target network
  - _self_

_target_: double_q.DoubleQ
epsilon: 0.1
