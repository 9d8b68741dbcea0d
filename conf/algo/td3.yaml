# Twin delayed DDPG, for continuous actions.

defaults:
  - parts/off_policy@_here_
  - _self_

name: td3               # set by algo=NAME
_target_: rlrun.algos.td3.TD3

actor_every: 2          # critic gradient steps per actor update (policy delay)
exploration_noise: 0.2  # std of the exploration noise, in units of half the action range
target_noise: 0.2       # std of the target policy smoothing noise, in the same units
target_noise_clip: 0.5  # clip range of that noise, per action dimension
bounds_coef: 0.1        # weight of the penalty on actor outputs that saturate tanh
