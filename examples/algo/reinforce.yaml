# REINFORCE, as written in reinforce.py.

_target_: reinforce.Reinforce
rollout_steps: 128
lr: 1e-2
gamma: 0.98
net: {hidden: [32], activation: tanh, convs: [[16, 4, 2]], image_features: 64, shared: true}
encoder: {_target_: rlrun.nets.encoders.Encoder}
