# DreamerV3, at a size for a CPU, with one setting for every env.
# parts/dreamer.yaml explains the keys.

defaults:
  - parts/dreamer@_here_
  - _self_

name: dreamer_v3        # set by algo=NAME

batch_size: 16
sequence_length: 16
updates_per_step: 0.25
muon: true
lr: 6.0e-3
anneal_lr_to: 0.1
free_nats: 1.0
free_nats_per_state: true
kl_coef: 0.001
prior_coef: 0.03
image_weight: 2
reward_coef: 1.0
symlog_inputs: true
bins: 63
bin_limit: 6.5

horizon: 15
imagined_share: 0.25
value_lr: 4.0e-3
tau: 0.1
gamma: 0.99
actor_gradient: auto
gradient_limit: 10.0
scale_returns: true
slow_value_coef: 1.0
entropy_coef: 5.0e-4
exploration_noise: 0.0

net: {hidden: [96, 96], activation: silu, layer_norm: true, gru: 96, latent: 24, classes: 4}
