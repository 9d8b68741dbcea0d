# DreamerV3 has one setting for every env. These are the run's length, and dm_control's action repeat.

all:
  steps: 50_000
  env: {num_envs: 4}

families:
  dm_control:
    env: {action_repeat: 4}
