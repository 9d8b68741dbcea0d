# Hafner et al. 2020, for a GPU. For their tasks from pixels, add env.pixels=true.
#
# Differences from the paper: the decoder mirrors the encoder, so its kernel sizes are all 4 instead of 5, 5, 6 and 6;
# a linear layer follows the encoder's convolutions; the reward and continuation heads share a network; pixels are scaled
# to [0, 1]; a sequence's first state has no reward loss. At initialisation, the latent's standard deviation is 0.23,
# the continuation probability is close to 1, and the image decoder outputs zeros.

all:
  env: {num_envs: 1}
  algo:
    rollout_steps: 500
    replay_size: 1_000_000
    learning_starts: 2_500
    updates_per_step: 0.2
    batch_size: 50
    sequence_length: 50
    normalize_observations: false
    normalize_rewards: false
    eps: 1.0e-7
    lr: 6.0e-4
    anneal_lr_to: 1.0
    free_nats: 3.0
    kl_coef: 1.0
    prior_coef: 1.0
    image_weight: null
    reward_coef: 1.0
    continuation_coef: 1.0
    horizon: 15
    imagined_share: 1.0
    actor_lr: 8.0e-5
    value_lr: 8.0e-5
    tau: 1.0
    gamma: 0.99
    entropy_coef: 0.0
    init_std: 5.0
    exploration_noise: 0.3
    net:
      hidden: [300, 300, 300]
      activation: elu
      convs: [[32, 4, 2], [64, 4, 2], [128, 4, 2], [256, 4, 2]]
      image_features: 1024
      gru: 200
      latent: 30

families:
  dm_control:
    steps: 500_000
    env: {action_repeat: 2}
