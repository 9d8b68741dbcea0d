# PPO with message passing, for Graph observations.

defaults:
  - ppo
  - _self_

net:
  graph:
    units: 64           # of a node's state
    message_units: 16   # of a message along an edge
    rounds: 2           # of message passing, with shared weights; 0: the links are not used
    edge_features: null  # messages read both ends and the edge; null: if edges have features
    node_actions: null  # action i picks node i; false: act on the pooled graph; null: judged from the first graphs
