# DreamerV3, at a size for a CPU. The settings are explained in parts/dreamer.yaml.

defaults:
  - parts/dreamer@_here_
  - _self_

name: dreamer_v3        # set by algo=NAME

sequence_length: 8
updates_per_step: 0.25
lr: 2.0e-3
anneal_lr_to: 0.1
free_nats: 1.0
free_nats_per_state: true
kl_coef: 0.03
reward_coef: 1.0
symlog_inputs: true
bins: 63
bin_limit: 6.5

horizon: 10
imagined_share: 0.5
value_lr: 2.0e-3
actor_gradient: auto
scale_returns: true
slow_value_coef: 1.0
entropy_coef: 1.0e-3
exploration_noise: 0.0

net: {hidden: [96, 96], activation: silu, layer_norm: true, gru: 96, latent: 24, classes: 4}
