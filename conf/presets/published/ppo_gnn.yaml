# Changes to PPO's settings for the graph crawl. The original used 8 asynchronous workers: add algo.workers=8.

all:
  algo: {net: {graph: {goal_similarity: false}}}

families:
  graph:
    env: {num_envs: 8}
    algo: {rollout_steps: 128, batch_size: 32, lr: 1.0e-3, clip: 0.3, gamma: 0.95, gae_lambda: 0.9}
