# Changes to PPO's settings for a recurrent policy.

all:
  algo: {rollout_steps: 128, batch_size: 128}

families:
  atari:
    env: {num_envs: 16, frame_stack: 1}
    algo:
      rollout_steps: 5
      clip: 0.2
      amsgrad: true
      net: {lstm: 512}
