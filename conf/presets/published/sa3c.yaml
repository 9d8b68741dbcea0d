# Shang et al. 2019, for sa3c and the variants that build on it. Their loss is a sum over 64 envs and ours is a mean,
# so their Adam epsilon (1e-3) and gradient clip (40) are divided by 64. The convolution and branch widths are our choice.

all:
  env: {num_envs: 64}
  algo:
    rollout_steps: 20
    lr: 5.0e-4
    anneal_lr_to: 1.0
    betas: [0.9, 0.999]
    eps: 1.5625e-5
    max_grad_norm: 0.625
    gamma: 0.95
    gae_lambda: 1.0
    value_coef: 5.0
    entropy_coef: 0.01
    net:
      convs: [[32, 3, 1], [32, 3, 2], [32, 3, 1], [32, 3, 2], [64, 3, 1], [64, 3, 2], [64, 3, 1], [64, 3, 2]]
      conv_padding: 1
      lstm: 512
      branches: 256
