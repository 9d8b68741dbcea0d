# Changes to PPO's presets for a recurrent policy.

spaces:
  categories:  # A value that rests on memory is learned late, so credit must reach far without it.
    algo: {gae_lambda: 0.95}
  image:  # PPO's settings for images were tuned without memory, so most of them are replaced.
    algo:
      muon: false
      lr: 7.0e-4
      anneal_lr_to: 0.02
      rollout_steps: 32
      epochs: 4
      sequence_length: 8
      clip: 0.2
      gae_lambda: 0.9
      value_coef: 0.5
      net:
        convs: [[16, 4, 2], [32, 4, 2], [64, 3, 2]]
        image_features: 256
        image_layer_norm: false
        lstm: 256
        lstm_bypass: true

families:
  atari:
    steps: 1_400_000
    env: {num_envs: 32, frame_stack: 1}

envs:
  Pong:
    env: {image_size: 42}
    algo: {entropy_coef: 0.01}
  CartPoleNoVel:
    steps: 300_000
    env: {num_envs: 16}
    algo:
      rollout_steps: 32
      lr: 2.0e-3
      epochs: 6
      gamma: 0.99
      entropy_coef: 0.0
      net: {hidden: [64], lstm: 64}
