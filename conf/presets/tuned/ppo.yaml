# PPO, tuned to reach a good score quickly on a CPU. An env's entry overrides its family's, which overrides its spaces'.

spaces:
  image:
    algo:
      net: {convs: [[16, 4, 2], [32, 3, 2]], image_features: 128, image_layer_norm: true}
      muon: true
      lr: 3.0e-3
      anneal_lr_to: 0.1
      rollout_steps: 64
      epochs: 3
      clip: 0.4
      gamma: 0.98
      gae_lambda: 0.8
      value_coef: 1.0
      entropy_coef: 0.01
  grid:
    algo:
      net: {grid_convs: [[16, 3, 1]], image_features: 128, image_layer_norm: true, shared: true}
      muon: true
      lr: 8.0e-3
      epochs: 3
      gamma: 0.98
      gae_lambda: 0.9
      discrete_entropy_coef: 0.03  # With less, a long run can settle early on a mediocre policy.
  categories:  # Each state has a value of its own to learn, so short traces lose little. Muon would amplify luck.
    algo: {gae_lambda: 0.8, discrete_entropy_coef: 0.05}
  vector continuous few_inputs:
    algo: {muon: true, lr: 3.0e-3, epochs: 4}
  vector continuous many_inputs:
    algo: {rollout_steps: 256, recompute_advantages: true}

families:
  atari:
    steps: 600_000
    env: {num_envs: 16, image_size: 42}
    algo:
      normalize_rewards: false
      clip_rewards: true
      gae_lambda: 0.95  # A point comes dozens of steps after the move that earns it.
  minigrid:
    steps: 100_000
  contest:
    steps: 2_500_000
    env: {num_envs: 64}
    algo:
      encoder: &joint {_target_: rlrun.nets.encoders.JointEncoder}
      net:
        hidden: [128]
        activation: relu
        layer_norm: true
        grid_convs: [[64, 4, 1]]
        image_features: 128
        image_layer_norm: true
        shared: true
      muon: true
      normalize_observations: false  # A scale for each cell would hide that a line is a line wherever it lies.
      lr: 2.5e-3
      rollout_steps: 16
      epochs: 4
      batch_size: 1024
      min_gamma: 0.9
      gae_lambda: 0.6
      # A large bonus keeps self-play from cycling, and from forgetting the positions that weak play leads to.
      discrete_entropy_coef: 0.2
      anneal_entropy_to: 0.45  # With less at the end, poker strategies circle around the equilibrium.
      normalize_advantages: false  # Or that bonus would count for less as games become draws.
      novelty_bonus: 0
  team:
    steps: 1_500_000
    env: {num_envs: 16}
    algo:
      encoder: *joint
      net: {hidden: [128, 128], activation: relu}
      muon: true
      lr: 3.0e-3
      rollout_steps: 64
      epochs: 6
      batch_size: 768
      min_gamma: 0.9
      gae_lambda: 0.5  # Each further step adds the noise of the other agents' choices.
      discrete_entropy_coef: 0.03
      anneal_entropy_to: 0.1
  mjlab:  # The field's usual settings for legged robots, which assume a GPU.
    steps: 150_000_000
    env: {num_envs: 4096}
    algo:
      net: {hidden: [512, 256, 128], activation: elu}
      rollout_steps: 24
      epochs: 5
      batch_size: 1024  # It grows with the rollout, to a quarter of it.
      adaptive_kl: 0.01
      anneal_lr_to: 1.0
      gamma: 0.99
      entropy_coef: 0.01
      init_log_std: 0.0
      max_grad_norm: 1.0

envs:
  Pong:
    steps: 420_000
    env: {image_size: 32}
    algo: {entropy_coef: 0.03}  # With less, some seeds plateau before they win every point.
  CartPole:
    steps: 100_000
    # The cart drifts off the track over hundreds of steps. A shorter horizon doesn't see that, so a good policy decays.
    algo: {gamma: 0.997, gae_lambda: 0.98}
  Mjlab-Cartpole-Swingup: &mjlab_cartpole
    steps: 180_000
    env: {num_envs: 256}
    algo:
      net: {hidden: [64, 64]}
      rollout_steps: 16
      epochs: 8
      # With a longer horizon or normalised observations, many seeds settle for a spinning pole.
      gamma: 0.96
      normalize_observations: false
      entropy_coef: 0.0
      max_grad_norm: 0.5
  Mjlab-Cartpole-Balance: *mjlab_cartpole
  CartPoleNoVel:
    steps: 100_000
  Acrobot:
    steps: 300_000
  Pendulum:
    steps: 100_000
  LunarLander:
    steps: 500_000
    env: {num_envs: 32}
    # With longer rollouts and larger batches, learning is slower, and a seed can stall short of 200.
    algo: {rollout_steps: 64, epochs: 6, lr: 2.0e-3, gamma: 0.997, gae_lambda: 0.97, entropy_coef: 0.005}
  LunarLanderContinuous:
    steps: 500_000
    env: {num_envs: 32}
    algo: {muon: false, epochs: 6, batch_size: 512, lr: 2.0e-3, gamma: 0.997, gae_lambda: 0.97, entropy_coef: 0.005}
  Taxi:
    steps: 200_000
  CarRacing:
    env: {action_repeat: 4, frame_stack: 2, image_size: 48, grayscale: true}
