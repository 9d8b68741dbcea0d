# Changes to PPO's presets for a recurrent policy.

spaces:
  categories:  # A value that rests on memory is learned late, so credit must reach far without it.
    algo: {gae_lambda: 0.95}
  image:
    algo: {net: {lstm_bypass: true}}

families:
  atari:
    steps: 1_400_000
    env: {num_envs: 32, frame_stack: 1}
    algo: {rollout_steps: 32, sequence_length: 8}  # A few frames show all that one doesn't.

envs:
  Pong:
    env: {image_size: 42}
    algo:
      muon: false
      lr: 7.0e-4
      anneal_lr_to: 0.02
      epochs: 4
      clip: 0.2
      gae_lambda: 0.9
      value_coef: 0.5
      entropy_coef: 0.01
      net: {convs: [[16, 4, 2], [32, 4, 2], [64, 3, 2]], image_features: 256, image_layer_norm: false, lstm: 256}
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
