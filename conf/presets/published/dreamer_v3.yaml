# Hafner et al. 2025, at about the size of their 12M-weight model, for a GPU.
#
# Differences from the paper: Adam with clipping by norm replaces LaProp with adaptive clipping and a warm-up; the GRU is
# torch's, not block-diagonal; LayerNorm has no weights; the value isn't trained on replayed states; a sequence starts
# from a zero state, not a stored one; reconstruction errors are halved; the convolutions are those of the first Dreamer.

all:
  env: {num_envs: 16}
  algo:
    replay_size: 1_000_000
    updates_per_step: 0.5
    batch_size: 16
    sequence_length: 64
    normalize_observations: false
    normalize_rewards: false
    muon: false
    eps: 1.0e-8
    lr: 4.0e-5
    anneal_lr_to: 1.0
    kl_coef: 0.1
    prior_coef: 1.0
    image_weight: null
    continuation_coef: 1.0
    bins: 255
    bin_limit: 20.0
    horizon: 15
    imagined_share: 1.0
    actor_lr: 4.0e-5
    value_lr: 4.0e-5
    tau: 0.02
    gamma: 0.997
    actor_gradient: reinforce
    gradient_limit: null
    entropy_coef: 3.0e-4
    net:
      hidden: [256, 256, 256]
      convs: [[32, 4, 2], [64, 4, 2], [128, 4, 2], [256, 4, 2]]
      image_features: 1024
      gru: 1024
      latent: 32
      classes: 16

families:
  dm_control:
    steps: 250_000
    env: {action_repeat: 2}
