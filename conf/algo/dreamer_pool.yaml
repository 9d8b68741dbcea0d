# Dreamer with a pool of actors that plan at several time scales, and one that merges them and acts.

defaults:
  - dreamer
  - _self_

_target_: rlrun.algos.dreamer.PoolDreamer

pool:
  members: 3            # member k holds each imagined action for k steps
  updates: 1            # of each member, for each update of the world model
