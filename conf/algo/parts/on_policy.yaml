# What PPO and A2C share.

defaults:
  - /algo/parts/actor_critic@_here_
  - _self_

workers: 0              # processes that learn asynchronously on shared weights; 0: learn in this one
warmup_updates: 0       # first gradient steps in which only the value and the entropy train
sequence_length: null   # with memory: steps that gradients flow through; null: the whole rollout
max_grad_norm: 0.5
gamma: 0.99             # discount for each step
clip_rewards: false     # limit rewards to [-1, 1] for learning; reported returns stay raw
gae_lambda: 0.95        # 0: one-step advantages; 1: Monte Carlo
value_target: lambda    # lambda: the lambda-return; n_step: the return to the rollout's end
bounds_coef: 0.1        # continuous actions: weight of the penalty on a mean beyond the bounds
normalize_rewards: true  # divide rewards by the running deviation of the discounted return
kl_coef: 1.0e-5         # hierarchical noise: weight of the KL from the prior
