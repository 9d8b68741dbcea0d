# What a search varies when it is given no ranges, for TD3 and its variants.

algo.lr: tag(log,interval(1e-4,5e-3))
algo.gamma: choice(0.9,0.95,0.98,0.99,0.997)
algo.n_step: choice(1,3,5,10)
algo.tau: tag(log,interval(0.005,0.1))
algo.exploration_noise: interval(0.05,0.6)
