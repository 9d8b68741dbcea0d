# SAC, tuned to reach a good score quickly on a CPU. An env's entry overrides its spaces'.

spaces:
  vector few_inputs:
    algo:
      n_step: 1  # Longer returns hold the rewards of earlier policies, and keep it at the first gait that it finds.
      updates_per_step: 0.5
      tau: 0.06
      lr: 2.0e-3
      temperature_start: 0.02
      net: {layer_norm: true}
  vector many_inputs:
    algo: {learning_starts: 5_000, batch_size: 256, n_step: 2, tau: 0.04, net: {hidden: [256, 256], layer_norm: true}}

envs:
  Pendulum:
    steps: 10_000
  LunarLanderContinuous:
    steps: 160_000
    algo:
      learning_starts: 10_000
      updates_per_step: 0.125
      lr: 2.0e-3
      gamma: 0.995  # With a lower discount factor or less entropy, the policy hovers and never lands.
      target_entropy: -0.25
      n_step: 8
      scale_rewards: false
      tau: 0.05
      temperature_start: 0.2
      net: {layer_norm: false}
  BipedalWalker:
    steps: 300_000
    algo: {learning_starts: 10_000, clip_rewards: true, scale_rewards: false}

given:
  data:
    algo: {temperature_start: 0.003, n_step: 3}  # The data's rewards must travel far, and soon.
