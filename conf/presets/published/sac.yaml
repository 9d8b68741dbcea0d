# SAC as Stable-Baselines3 and its Zoo configure it. An env's entry overrides its family's, which overrides `all`.
#
# Differences: on BipedalWalker the Zoo explores with gSDE, and rlrun with the actor's own Gaussian.

all:
  env: {num_envs: 1}
  algo:
    rollout_steps: 1
    replay_size: 1_000_000
    learning_starts: 100
    updates_per_step: 1.0
    batch_size: 256
    lr: 3.0e-4
    anneal_lr_to: 1.0
    eps: 1.0e-8
    n_step: 1
    tau: 0.005
    target_every: 1
    actor_every: 1
    temperature_start: 1.0
    normalize_observations: false
    scale_rewards: false
    novelty_bonus: 0.0
    noise_repeat: 1
    net: {hidden: [256, 256]}

families:
  mujoco:
    algo: {learning_starts: 10_000}

envs:
  Pendulum:
    steps: 20_000
    algo: {lr: 1.0e-3}
  LunarLanderContinuous:
    steps: 500_000
    algo: {learning_starts: 10_000, lr: 7.3e-4, anneal_lr_to: 0.0, tau: 0.01, net: {hidden: [400, 300]}}
  BipedalWalker:
    steps: 500_000
    algo:
      rollout_steps: 64
      replay_size: 300_000
      learning_starts: 10_000
      lr: 7.3e-4
      gamma: 0.98
      tau: 0.02
      net: {hidden: [400, 300]}
  Humanoid:
    steps: 2_000_000
  Swimmer:
    algo: {gamma: 0.999}
