# Soft actor-critic, for continuous actions.

defaults:
  - parts/off_policy@_here_
  - _self_

_target_: rlrun.algos.sac.SAC

actor_every: 2          # gradient steps of the critics for each of the actor and the temperature
temperature_start: 0.2  # first weight of the entropy, which is then learned
target_entropy: -1.0    # for each dimension of the action, in half action ranges
