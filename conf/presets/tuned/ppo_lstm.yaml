# Changes to PPO's presets for a recurrent policy.

families:
  atari:
    steps: 1_400_000
    env: {num_envs: 32, frame_stack: 1}
    algo:
      epochs: 4
      lr: 7.0e-4
      anneal_lr_to: 0.02
      gae_lambda: 0.9
      sequence_length: 8
      batch_size: 256
      net: {lstm: 256, lstm_bypass: true}

envs:
  Pong:  # PPO's settings for Pong were tuned with four stacked frames, so this goes back to the general ones.
    env: {image_size: 42}
    algo:
      net: {convs: [[16, 4, 2], [32, 4, 2], [64, 3, 2]], image_features: 256, image_layer_norm: false}
      muon: false
      rollout_steps: 32
      clip: 0.2
      value_coef: 0.5
      entropy_coef: 0.01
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
