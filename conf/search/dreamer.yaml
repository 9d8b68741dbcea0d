# What a search varies when it is given no ranges, for Dreamer and its variants.

algo.lr: tag(log,interval(5e-4,5e-3))
algo.actor_lr: tag(log,interval(1e-4,3e-3))
algo.gamma: choice(0.9,0.95,0.98,0.99)
algo.horizon: choice(6,12,18)
algo.kl_coef: tag(log,interval(0.01,1.0))
algo.entropy_coef: tag(log,interval(0.003,0.2))
