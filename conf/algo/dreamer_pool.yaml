# Dreamer with a pool of actors at several time scales, and a merging actor that combines them and acts in the env.

defaults:
  - dreamer
  - _self_

name: dreamer_pool      # set by algo=NAME
_target_: rlrun.algos.dreamer.PoolDreamer

pool:
  members: 3            # number of actor-critic pairs; member k repeats each imagined action for k steps
  updates: 1            # updates of each member per world-model update
