# The search that hydra/sweeper=optuna starts. Set these as hydra.sweeper.KEY=VALUE.

n_trials: 20            # settings to try, each on every seed
n_jobs: 1               # trials handed to the launcher at once
n_startup_trials: 10    # random trials before the sampler (TPE) learns from the scores
seed: 0                 # of the sampler
