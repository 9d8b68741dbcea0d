# Dreamer: a world model learns from replayed sequences, and an actor learns from what the model imagines.

defaults:
  - parts/learner@_here_
  - _self_

_target_: rlrun.algos.dreamer.Dreamer

rollout_steps: 16       # steps of each env between rounds of updates
replay_size: 100_000    # rows in the buffer: one for each step, and env.frame_stack for each episode's start
learning_starts: 1_000  # steps stored before the first update; an untrained policy plays them uniformly
updates_per_step: 0.125  # updates for each env step, whatever the number of envs
batch_size: 32          # sequences for each update
sequence_length: 12     # observations in a sequence
clip_rewards: false     # limit rewards to [-1, 1] for learning; reported returns stay raw
normalize_rewards: true  # divide rewards by their running root mean square, or by a tenth of the largest
max_grad_norm: 100

lr: 3.0e-3              # the world model's learning rate at the start
anneal_lr_to: 0.2       # share of each of the three rates left at the end of the schedule; 1: constant
free_nats: 0.3          # the KL of the posterior from the prior costs nothing below this
kl_coef: 0.1            # weight of that KL for the posterior; the observation's log-likelihood has weight 1
prior_coef: 0.3         # its weight for the prior
image_weight: 32        # an image weighs at most as much as so many numbers of variance 1; null: no limit
reward_coef: 3.0        # weight of the reward's log-likelihood
continuation_coef: 10.0  # weight of the log-likelihood of an episode's going on

horizon: 12             # steps that are imagined
imagined_share: 0.25    # share of a batch's states that imagination starts from
actor_lr: 1.0e-3        # the actor's learning rate at the start
value_lr: 3.0e-3        # the value network's
tau: 0.05               # share of the way that the value that is bootstrapped from moves to the learned one
gamma: 0.98             # discount for each step
gae_lambda: 0.95        # of the imagined return. 0: one step, then the value; 1: all of the horizon
entropy_coef: 0.05      # weight of the entropy bonus
init_std: 1.0           # continuous actions: the actor's first deviation, before tanh
exploration_noise: 0.15  # when acting: the deviation added to continuous actions, or the share of random discrete ones

net:
  hidden: [64, 64]      # of the vector's encoder and decoder, the reward's network, the actor and the value
  activation: relu
  convs: [[16, 4, 4], [32, 4, 2]]  # The decoder has the same, in reverse.
  image_features: 128
  gru: 64               # units of the model's memory h, and of the layers around it
  latent: 16            # units of its Gaussian state s
