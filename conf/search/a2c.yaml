# What a search varies when it is given no ranges, for A2C and its variants.

algo.lr: tag(log,interval(1e-4,5e-3))
algo.gamma: choice(0.9,0.95,0.98,0.99,0.997,0.9995)
algo.gae_lambda: interval(0.8,1.0)
algo.entropy_coef: choice(0.0,0.001,0.01,0.03,0.1)
algo.rollout_steps: choice(8,16,32,64)
algo.init_log_std: interval(-1.5,0.5)
