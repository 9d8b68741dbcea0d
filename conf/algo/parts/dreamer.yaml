# The Dreamer rule: a world model learns from replayed sequences, and an actor learns from imagined trajectories.

defaults:
  - /algo/parts/learner@_here_
  - _self_

_target_: rlrun.algos.dreamer.Dreamer

rollout_steps: 16       # steps per env in each rollout
replay_size: 100_000    # replay buffer rows: one per step, plus env.frame_stack per episode start
learning_starts: 1_000  # steps collected before the first update, with uniformly random actions if the policy is untrained
updates_per_step: 0.125  # gradient steps per env step, regardless of the number of envs
batch_size: 32          # sequences per update
sequence_length: 12     # observations per sequence
clip_rewards: false     # clip rewards to [-1, 1] for learning; reported returns stay unclipped
normalize_rewards: true  # divide rewards by their running RMS, or by a tenth of the largest reward if that is greater
max_grad_norm: 100

lr: 3.0e-3              # initial learning rate of the world model
anneal_lr_to: 0.2       # fraction of all three learning rates left at the end of the schedule; 1: constant
free_nats: 0.3          # KL(posterior || prior) is not penalised below this value
free_nats_per_state: false  # apply that floor to each state (free bits), instead of to the mean over a batch
kl_coef: 0.1            # weight of the KL loss that trains the posterior; the reconstruction loss has weight 1
prior_coef: 0.3         # weight of the KL loss that trains the prior
image_weight: 32        # caps an image's reconstruction loss at the weight of this many unit-variance inputs; null: no cap
reward_coef: 3.0        # weight of the reward prediction loss
continuation_coef: 10.0  # weight of the loss for predicting whether the episode continues
symlog_inputs: false    # encode and reconstruct vectors as sign(x) log(1 + |x|), after any normalisation
bins: null              # predict rewards and values by two-hot cross-entropy over this many bins; null: by squared error
bin_limit: 20.0         # the bins are evenly spaced in symlog, from minus this to plus this

horizon: 12             # length of imagined trajectories, in steps
imagined_share: 0.25    # fraction of a batch's states that imagined trajectories start from
actor_lr: 1.0e-3        # initial learning rate of the actor
value_lr: 3.0e-3        # initial learning rate of the value network
tau: 0.05               # Polyak averaging rate of the target value network; 1: a hard copy
gamma: 0.98             # discount factor
gae_lambda: 0.95        # lambda of the imagined lambda-return; 0: one-step return; 1: the whole horizon
actor_gradient: dynamics  # dynamics: backpropagate through the model; reinforce; auto: reinforce for discrete actions only
gradient_limit: null    # clip each imagined action's gradient through the dynamics to this many times the median; null: no clipping
scale_returns: false    # divide the actor's objective by the returns' range from the 5th to the 95th percentile, if above 1
slow_value_coef: null   # weight of a loss towards the target network's value; null: bootstrap from that network instead
entropy_coef: 0.05      # weight of the entropy bonus
init_std: 1.0           # continuous actions: the actor's initial standard deviation, before tanh
exploration_noise: 0.15  # std of the noise added to continuous actions, or the probability of a random discrete action

net:
  hidden: [64, 64]      # layer widths of the vector encoder and decoder, the reward head, the actor and the value network
  activation: relu
  convs: [[16, 4, 4], [32, 4, 2]]  # the image encoder's layers; the decoder mirrors them
  image_features: 128
  gru: 64               # size of the deterministic state h, and of the layers around the GRU
  latent: 16            # number of variables in the stochastic state s
  classes: null         # each of those is a categorical with this many classes; null: a Gaussian
