# The search that hydra/sweeper=optuna starts. Set these as hydra.sweeper.KEY=VALUE.

n_trials: 20            # number of trials; each runs on every seed
n_jobs: 1               # trials submitted to the launcher at once
n_startup_trials: 10    # random trials before the TPE sampler starts using the scores
seed: 0                 # the sampler's seed
params: null            # ranges by key, as on the command line
