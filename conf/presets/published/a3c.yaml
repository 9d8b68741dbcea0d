# Changes to A2C's settings for asynchronous workers.

all:
  env: {num_envs: 16}
  algo: {workers: 16}
