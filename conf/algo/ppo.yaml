# Proximal policy optimisation, for discrete and continuous actions.

_target_: rlrun.algos.ppo.PPO

rollout_steps: 128      # steps of each env between updates
epochs: 8               # passes over each rollout
batch_size: 256         # samples in a minibatch
lr: 1.0e-3              # Adam's learning rate at the start
anneal_lr_to: 0.02      # share of `lr` left at the end of the schedule; 1: constant
amsgrad: false          # use Adam's AMSGrad form
max_grad_norm: 0.5      # gradients are scaled down to this norm
gamma: 0.99             # discount for each step
gae_lambda: 0.95        # 0: one-step advantages; 1: Monte Carlo
clip: 0.2               # how far the probability ratio may leave 1
anneal_clip_to: 1.0     # share of `clip` left at the end of the schedule; 1: constant
value_clip: null        # how far a value may move in one update; null: freely
value_target: lambda    # lambda: the lambda-return; n_step: the return to the rollout's end
value_coef: 0.5         # weight of the squared value error
entropy_coef: 0.0       # weight of the entropy bonus
bounds_coef: 0.1        # continuous actions: weight of the penalty on a mean beyond the bounds
target_kl: null         # end an update after the epoch whose mean KL passes this; null: never
normalize_advantages: true    # standardise advantages within each minibatch
normalize_observations: true  # standardise each number or pixel by its running mean and variance
normalize_rewards: true       # divide rewards by the running deviation of the discounted return
clip_rewards: false           # limit rewards to [-1, 1] for learning; reported returns stay raw
init_log_std: -0.5      # continuous actions: first log deviation, in half action ranges

net:
  hidden: [64, 64]      # widths of the layers after vectors
  activation: tanh      # of those layers: tanh, relu, elu
  convs: [[16, 4, 2], [32, 4, 2], [64, 3, 2]]  # for images: filters, kernel and stride of each layer
  image_features: 256   # width of the layer after the convolutions
  shared: null          # one encoder for policy and value; null: only for images

encoder:
  _target_: rlrun.nets.encoders.Encoder  # or your own class; further keys are its arguments
