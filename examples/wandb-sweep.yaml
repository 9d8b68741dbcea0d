# For W&B's own sweeps: `wandb sweep examples/wandb-sweep.yaml`, then the `wandb agent` command that it prints.

method: bayes
metric: {name: eval_return, goal: maximize}
program: rlrun
command:
  - ${env}
  - ${program}
  - algo=ppo
  - env=Acrobot-v1
  - ${args_no_hyphens}
parameters:
  algo.lr: {distribution: log_uniform_values, min: 1.0e-4, max: 1.0e-2}
  algo.epochs: {values: [4, 8]}
