# DreamerV3 with the pool of actors of dreamer_pool.

defaults:
  - dreamer_v3
  - _self_

name: dreamer_v3_pool   # set by algo=NAME
_target_: rlrun.algos.dreamer.PoolDreamer

pool:
  members: 3            # number of actor-critic pairs; member k repeats each imagined action for k steps
  updates: 1            # updates of each member per world-model update
