# Twin delayed DDPG, for continuous actions.

defaults:
  - parts/off_policy@_here_
  - _self_

_target_: rlrun.algos.td3.TD3

actor_every: 2          # gradient steps of the critics for each of the actor
exploration_noise: 0.2  # deviation added when acting, in half action ranges
target_noise: 0.2       # deviation added to the target's action, in half action ranges
target_noise_clip: 0.5  # limit on that noise, for each element
bounds_coef: 0.1        # weight of the penalty on an actor that is deep in tanh's flat ends
