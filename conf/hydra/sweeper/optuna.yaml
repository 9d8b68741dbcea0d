# The search that hydra/sweeper=optuna starts. Set these as hydra.sweeper.KEY=VALUE.

n_trials: 20            # number of trials; each runs on every seed
max_minutes: null       # no trial starts after the search has run this long; null: no limit
n_jobs: 1               # trials submitted to the launcher at once
n_startup_trials: 10    # random trials before the TPE sampler starts using the scores
seed: 0                 # the sampler's seed
prune: null             # stop trials that are below the median at a quarter or half of their steps; null: in a built-in space
confirm_seeds: null     # fresh seeds that compare the winner with the defaults; null: 5 in a built-in space, else 0
params: null            # ranges by key, written as on the command line
