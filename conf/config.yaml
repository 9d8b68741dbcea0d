# The settings that every run has. The algorithm's are in algo/.

defaults:
  - algo: ppo
  - _self_

preset: tuned           # tuned: ours, for time to a result; published: the literature's; none
steps: 1_000_000        # agent steps summed over all envs, rounded up to a whole rollout; without any, gradient steps
schedule_steps: null    # steps that annealing spans; null: `steps` at launch
stop_at_return: null    # end once train/return, the mean of the last 20 training episodes or more, reaches this
seed: 0                 # decides the first weights, the sampling and every training episode
device: auto            # auto (a CUDA GPU for images and large networks, else the CPU), cpu, cuda, cuda:N, mps
threads: null           # for torch and for Atari's emulator; null: 1, or up to 8 for images and large networks
compile: auto           # compile gradient steps and acting: true, false, or auto (where a run is long enough to repay it)
cuda_graphs: false      # with compile=true on a CUDA GPU: replay each compiled step as a CUDA graph. Not yet run on a GPU
out: null               # the run's folder; null: a new one under runs/
init_from: null         # a run whose last policy is the starting point
data: null              # a data set to learn from: a .npz file, a Minari dataset, or a run with a replay buffer
teacher: null           # with algo=bc: a run whose last policy labels the states that the student reaches
log_every: null         # steps between rows of metrics; null: a 200th of the run, at most 10,000
callbacks: []           # import paths, or {_target_: path, argument: value}; see docs/extending.md
tensorboard: false      # also write the metrics and pictures to RUN/tensorboard/

env:
  id: null              # set by env=ID, env=module:ID, or env=module:Class for an unregistered class or function
  num_envs: 8           # envs stepped side by side
  workers: 0            # subprocesses that share the envs, for slow simulators; 0: in this process
  timeout: null         # with workers: seconds that a step or a reset may take before it counts as a failure
  max_restarts: 0       # times that the envs are rebuilt after a failure, before the run saves and fails
  drop_nan: false       # in a vector env or a simulator: drop an episode that gives NaN or infinity, and go on
  vectorized: false     # use the env's vector_entry_point; an env that has nothing else always does
  kwargs: {}            # arguments for the env's class or function
  wrappers: []          # import paths, or {_target_: path, argument: value}; innermost first
  ignore: []            # parts of a Dict or Tuple observation to leave out, such as [mission]
  privileged: null      # parts that only value functions read; null: those named critic, privileged, privileged_state or teacher
  action_limit: null    # keep each continuous action within this of zero; TD3 and SAC need it where the env has no bounds
  action_masks: auto    # where masks come from: info, method (action_masks()), observation; auto: the first found; false
  binary_masks: auto    # MultiBinary masks. gymnasium: 0 and 1 force, 2 frees; allowed: 1 frees; auto: by the first mask
  max_categories: 65_536  # the most values that a discrete space may have; null: no limit
  seed_globals: true    # give each env its own seeded global generators (NumPy, Python, torch), and seed its spaces
  probe: true           # play a few random episodes first, to find shared or carried state, and later a changed env
  keep_precision: true  # keep a part of the observation in float64 if float32 would round its changes away
  time_limit: null      # agent steps before an episode is cut; null: the env's own limit
  action_repeat: 1      # env frames for each agent step
  frame_stack: 1        # observations shown at once
  pixels: false         # observe what render() draws, not the env's own observation
  image_size: null      # side in pixels that an image observation is resized to; null: as it comes
  grayscale: false      # turn an RGB observation grey
  noop_max: 30          # Atari: most idle frames at the start of a game
  life_loss_is_terminal: true  # Atari: the learner sees a lost life as an episode's end

collector:
  name: local           # set by collector=NAME. local: this process steps the envs; ray: Ray actors do
  workers: null         # with ray: actors, which divide the envs among them; null: 2
  address: null         # with ray: a cluster's HOST:PORT, or auto; null: start a Ray on this machine
  lag: 0                # 1: gather the next rollout during an update, with the weights from before it

eval:
  every: null           # steps between evaluations; null: as often as fits in 4% of the steps; 0: never
  episodes: 20          # for each evaluation (if `every` is null, periodic ones have at most 5, or 50 against an opponent); 0: none
  seed: 0               # chooses the test episodes, so that all runs play the same ones; null: the run's own seed
  metric: return        # what best.pt, searches and tables go by: return, length, or a number of the last info
  goal: max             # max, or min if less of that metric is better
  sample: false         # sample actions instead of taking the most likely one
  opponent: null        # with several agents, who has the other seats: random, a run, or my_module:rule; null: the policy itself
  max_steps: null       # an episode is cut here; null: the env's time limit, or 10,000, or twice training's longest if that is more
  video: false          # record an episode of the final policy
  env:                  # evaluation's env, where it differs from training's
    kwargs: {}          # added to env.kwargs, or in place of those of the same name
    wrappers: null      # in place of env.wrappers; null: the same as those

checkpoint:
  every_seconds: 60     # time between saves
  keep_every: null      # steps between policies kept for good; null: none
  max_replay_steps: 10_000  # the longest episode that a resume restores by replaying its actions
  replay_buffer: true   # save an off-policy learner's buffer; false: a resume refills it
  git_diff: false       # store the uncommitted changes to all tracked files, which may hold secrets

wandb:
  mode: auto            # auto (WANDB_MODE, else online if logged in, else offline), online, offline, disabled
  project: null         # null: WANDB_PROJECT, else rlrun
  entity: null          # null: the account's default
  group: null           # null: named after the settings, so that seeds share a group
  tags: []              # labels for filtering runs
  save_policy: false    # attach the final policy as an artifact
