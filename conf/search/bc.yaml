# What a search varies when it is given no ranges, for cloning.

algo.lr: tag(log,interval(3e-4,1e-2))
algo.batch_size: choice(64,256,1024)
algo.net.hidden: choice([64,64],[256,256])
