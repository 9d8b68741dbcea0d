"""What `--help` prints, for each command."""

TRAIN = """\
rlrun: train, compare and export reinforcement-learning agents.

Usage
  rlrun algo=NAME env=ID [key=value ...]    train
  rlrun -m algo=NAME env=ID key=a,b,c ...   sweep over every combination
  rlrun check env=ID [key=value ...]        try an env without training
  rlrun resume DIR [key=value ...]          continue a run or a sweep
  rlrun status [DIR...] [--watch]           the state of runs and sweeps
  rlrun eval PATH... [key=value ...]        score or watch a policy
  rlrun compare DIR... [out=FILE]           rank settings, and draw curves
  rlrun export RUN [out=policy.onnx]        write a policy as ONNX
  rlrun list                                algorithms, presets and env families
  rlrun COMMAND --help                      that command's options

Examples
  rlrun algo=ppo env=CartPole-v1
  rlrun algo=ppo env=Pong out=runs/pong
  rlrun algo=ppo env=my_module:MyEnv-v0 env.kwargs.size=5 steps=2e5 algo.lr=3e-4
  rlrun -m env=CartPole-v1 algo.lr=1e-3,3e-4 seed=1,2,3 hydra/launcher=joblib
  rlrun -m algo=ppo env=Acrobot-v1 hydra/sweeper=optuna
  rlrun --config-dir my_conf +experiment=NAME

Common keys
  steps             agent steps over all envs, such as 1e6
  preset            tuned (default), published, none
  seed, device      device: auto (default), cpu, cuda, cuda:1, mps
  out               the run's folder (default: a new one under runs/)
  stop_at_return    end once the last 20 training episodes average this
  init_from         a run whose policy is the starting point
  data              a data set to learn from: .npz, Minari, or a run's buffer
  teacher           with algo=bc: a run whose policy is imitated
  trust=true        use the code that a stored run names, and its copies
  collector         local (default), or ray with collector.workers=N
  wandb.mode        auto (default), online, offline, disabled

Flags
  -m, --multirun           sweep
  -cd, --config-dir DIR    a folder with your own algo/, env/ and Python files
  -cp, --config-path DIR   start from DIR/config.yaml, such as a run's
  -cn, --config-name NAME  that file's name or path, if it is not config.yaml
  -c, --cfg job|hydra|all  print the settings, Hydra's own, or both, and exit
  -p, --package KEY        with --cfg: only that part, such as algo.net
  --resolve                with --cfg: fill in ${...} in Hydra's part too
  -i, --info [TOPIC]       how Hydra composed the config, such as defaults-tree
  -sc install=bash         tab completion: eval "$(rlrun -sc install=bash)"
  -h, --help, --version

Exit status: 0 finished, 1 failed, 2 input refused, 128+N stopped by signal N.
"""

COMMANDS = {
    "check": """\
Check an env without training. Shows its spaces, the ranges seen, its step time,
a random policy's score and the algorithms that fit.

Usage
  rlrun check env=ID [key=value ...]

Keys
  env.kwargs.NAME, env.*     as for training
  algo=NAME                  also check that algorithm, with its presets
  eval.episodes=N            of the random policy (20; fewer if they are slow)

Flags
  -cd, --config-dir DIR      a folder with your own env/ and Python files

Exit status: 0 passed, 2 refused, with the cause.
""",
    "resume": """\
Continue a run or a sweep from its newest checkpoints.

Usage
  rlrun resume DIR [key=value ...]

Keys
  steps=N                    extend it; schedule_steps=N stretches the annealing
  device, threads, collector, eval.*, checkpoint.*, wandb.*
  algo.lr, ...               most hyperparameters; a refusal lists them
  hydra/launcher=NAME        for a sweep: run its jobs in another way
  hydra.sweeper.n_trials=N   for a search: try more settings
  trust=true                 run someone else's code, or the run's copies

Flags
  -cd, --config-dir DIR      a folder with Python files that the run needs
""",
    "status": """\
Show each run's state, progress and latest scores, and how to continue those
that have stopped.

Usage
  rlrun status [DIR...] [--watch | --json]

Each DIR is a run, a sweep, or a folder that holds them. The default is runs/,
or this folder if it has no runs/.

Flags
  --watch      keep the table up to date, until Ctrl-C
  --json       print it to stdout as JSON
""",
    "eval": """\
Score a run's policy, and watch it.

Usage
  rlrun eval PATH... [key=value ...] [-m] [--json]

Each PATH is a run, a sweep, or a folder that holds them.

Keys
  episodes=20                   how many to play; 200 against an opponent
  checkpoint=last|best|STEP     which policy
  trust=true                    run someone else's code, or the run's copies
  name=NAME                     store the result, for rlrun compare on=NAME
  record=FILE.csv               write each step's observation, action and info
  record=FILE.npz|FOLDER        write a data set for data=; a folder is Minari's
  video=true                    also film one episode, into RUN/videos/
  render=true                   play in a window
  seed=N                        other episodes than the final evaluation's
  eval.sample=true              sample actions, instead of the most likely one
  eval.opponent=RUN             in a game: a run, random, or my_module:rule
  eval.max_steps=N              truncate longer episodes
  env.kwargs.NAME=value         change the env; any env.* key works
  device, threads

Flags
  -m, --multirun                take lists of values, as env.kwargs.g=5,10
  --json                        print the result to stdout as JSON
  -cd, --config-dir DIR         a folder with Python files that the run needs
""",
    "compare": """\
Group runs by their settings, and rank the groups of each env.

Usage
  rlrun compare DIR... [key=value ...] [--json]

Each DIR is a run, a sweep, or a folder that holds them.

Keys
  metric=A,B      rank by is_success, sum/cost, loss/value or any other metric,
                  and show the rest; default: the runs' own eval.metric
  goal=max|min    whether more or less of it is better
  on=NAME         rank by what rlrun eval stored under that name
  pool=true       pool runs whose code, data or history differ; or pool=code
  algo=ppo,sac    keep only such runs; any setting can be a filter
  out=FILE        report.html; a table as .tex, .md or .csv; or curves as
                  .png, .pdf or .svg
  plot=KEY,KEY    the keys of metrics.jsonl to draw, such as 'loss/*'
  rows=KIND       a CSV file's rows: groups, seeds, episodes or curves
  width=INCHES    a figure's width in print, such as 3.25
  labels=MAP      your own names, as '{algo=ppo: PPO}' or a YAML file

Flags
  --json          print the comparison to stdout as JSON
""",
    "export": """\
Write a run's policy as an ONNX graph, from raw observations to actions.

Usage
  rlrun export RUN [key=value ...]

Keys
  out=FILE.onnx                 default: RUN/policy.onnx
  checkpoint=last|best|STEP     which policy
  trust=true                    run someone else's code, or the run's copies

Flags
  -cd, --config-dir DIR         a folder with Python files that the run needs
""",
    "list": """\
Show the algorithms, the presets and the env families.

Usage
  rlrun list [--config-dir DIR]

Flags
  -cd, --config-dir DIR    include the algorithms and presets in that folder
""",
}
