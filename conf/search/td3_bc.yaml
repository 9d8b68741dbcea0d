# What a search varies when it is given no ranges, for TD3+BC.

algo.imitation_coef: tag(log,interval(0.02,4))
algo.lr: tag(log,interval(1e-4,5e-3))
algo.gamma: choice(0.9,0.95,0.98,0.99,0.997)
algo.n_step: choice(1,3,5)
