# PPO with message passing, for Graph observations.

defaults:
  - ppo
  - _self_

name: ppo_gnn           # set by algo=NAME
net:
  graph:
    units: 64           # size of a node's state
    message_units: 16   # size of a message
    rounds: 2           # rounds of message passing, which share weights; 0: edges are ignored
    edge_features: null  # compute messages from the edge and both its nodes; null: only if edges have features
    goal_similarity: true  # give each node's cosine with a goal vector to the network, and add it to the node's logit
    node_actions: null  # true: action i selects node i; false: act on the pooled graph; null: detect from the first graphs
