# A baseline: any allowed action, each as likely as the others. It is only evaluated.

_target_: rlrun.algos.baselines.Random
