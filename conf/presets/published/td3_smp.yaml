# Changes to TD3's settings from Huang et al. 2020.

all:
  algo:
    batch_size: 100
    lr: 5.0e-4
    tau: 0.046
    exploration_noise: 0.126
    modular: {hidden: [400, 300], critics: modular}
