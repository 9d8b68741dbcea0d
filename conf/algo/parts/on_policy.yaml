# Settings shared by PPO and A2C.

defaults:
  - /algo/parts/actor_critic@_here_
  - _self_

workers: 0              # asynchronous worker processes that update shared weights; 0: learn in the main process
warmup_updates: 0       # initial gradient steps that use only the value and entropy losses
sequence_length: null   # with an LSTM: steps of backpropagation through time; null: the whole rollout
max_grad_norm: 0.5
gamma: 0.99             # discount factor, or auto
min_gamma: 0.99         # with gamma=auto: the discount factor while episodes are short
max_gamma: 0.997        # with gamma=auto: the most that it rises to; null: it stays at min_gamma
novelty_bonus: 0.1      # size of a bonus for rare observations, until rewards depend on the state; 0: none
novelty_measure: neighbours  # what is rare. neighbours: a vector with few like it; elements: a cell or pixel that is seldom so
clip_rewards: false     # clip rewards to [-1, 1] for learning; reported returns stay unclipped
gae_lambda: 0.95        # GAE's lambda; 0: one-step advantages; 1: Monte Carlo
value_target: lambda    # lambda: the lambda-return; n_step: the n-step return to the end of the rollout
bounds_coef: 0.1        # continuous actions: weight of the penalty on a mean outside the action bounds
normalize_rewards: true  # divide rewards by the running standard deviation of the discounted return
discrete_entropy_coef: 0.01  # with entropy_coef=auto: the weight for discrete actions; null: the same as for the others
continuous_entropy_coef: 0.0  # with entropy_coef=auto: the weight for continuous or mixed actions
kl_coef: 1.0e-5         # hierarchical noise: weight of the KL divergence from the prior
cloning_updates: 1_500  # with data=: gradient steps of cloning, before the first rollout
label_smoothing: 0.5    # with data=: the share of the clone's probability that is spread over all discrete actions
imitation_coef: 5.0     # with data=: initial weight of the cloning loss beside the others; 0: none
imitation_updates: 100  # with data=: gradient steps over which that weight falls to 0, once returns are near the data's
