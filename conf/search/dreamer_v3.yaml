# What a search varies when it is given no ranges, for DreamerV3 and its variants.

algo.lr: tag(log,interval(5e-4,5e-3))
algo.actor_lr: tag(log,interval(1e-4,3e-3))
algo.gamma: choice(0.95,0.98,0.99,0.997)
algo.horizon: choice(5,10,15)
algo.kl_coef: tag(log,interval(0.01,0.3))
algo.entropy_coef: tag(log,interval(1e-4,0.03))
