# Changes to PPO's presets for a recurrent policy.

families:
  atari:
    steps: 1_000_000
    env: {frame_stack: 1}
    algo:
      sequence_length: 16
      net: {lstm: 256}

envs:
  CartPoleNoVel:
    steps: 200_000
    algo:
      lr: 2.0e-3
      epochs: 6
      net: {hidden: [64], lstm: 64}
