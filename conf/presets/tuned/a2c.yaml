# A2C, tuned to reach a good score quickly on a CPU. An env's entry overrides its family's, which overrides its spaces'.

spaces:
  image:
    algo:
      net: {convs: [[16, 4, 2], [32, 3, 2]], image_features: 128, image_layer_norm: true}
      muon: true
      lr: 2.0e-3
      anneal_lr_to: 0.1
      rollout_steps: 12
      gamma: 0.98
      gae_lambda: 0.9
      entropy_coef: 0.01
      normalize_advantages: true

families:
  atari:
    steps: 2_000_000
    env: {num_envs: 16, image_size: 42}
    algo: {normalize_rewards: false, clip_rewards: true}
  contest:
    algo:
      encoder: &joint {_target_: rlrun.nets.encoders.JointEncoder}
      entropy_coef: 0.05
      novelty_bonus: 0
  team:
    algo: {encoder: *joint}

envs:
  Pong:
    steps: 1_000_000
    env: {image_size: 32}
    algo: {entropy_coef: 0.03}
  CartPole:
    steps: 300_000
    env: {num_envs: 16}
    algo: {betas: [0.0, 0.99], gae_lambda: 1.0, entropy_coef: 0.0}
  Acrobot:
    steps: 200_000
    env: {num_envs: 16}
    algo: {lr: 2.0e-3}
