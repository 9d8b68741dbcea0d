# Soft actor-critic, for continuous actions.

defaults:
  - parts/off_policy@_here_
  - _self_

name: sac               # set by algo=NAME
_target_: rlrun.algos.sac.SAC

actor_every: 2          # critic gradient steps per update of the actor and the temperature
temperature_start: 0.2  # initial entropy temperature (alpha), which is then learned
target_entropy: -1.0    # target entropy per action dimension, with actions in units of half their range
