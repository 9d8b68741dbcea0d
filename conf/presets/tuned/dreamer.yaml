# Dreamer, tuned to reach a good score quickly on a CPU. An env's entry overrides its family's, which overrides `all`.

all:
  steps: 100_000
  env: {num_envs: 4}

families:
  dm_control:
    env: {action_repeat: 4}
    algo: {learning_starts: 2_000, gamma: 0.97}

envs:
  Pendulum:
    steps: 16_000
  CartPole:
    steps: 16_000
  dm_control/cartpole-balance-v0:
    steps: 25_000
    # To re-centre the cart, the actor needs a one-second horizon and a model that resolves small angles.
    env: {action_repeat: 8}
    algo: {learning_starts: 1_000, updates_per_step: 0.2, kl_coef: 0.02, prior_coef: 0.1, anneal_lr_to: 0.05}
  PixelReach:
    steps: 48_000
    algo:
      learning_starts: 5_000
      batch_size: 24
      sequence_length: 5
      anneal_lr_to: 0.1
      reward_coef: 20.0
      horizon: 6
      imagined_share: 0.5
      gamma: 0.9
      entropy_coef: 0.01
