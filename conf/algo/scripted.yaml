# A baseline: a rule of your own. It is only evaluated.

_target_: rlrun.algos.baselines.Scripted
policy: null            # my_module:rule, a function of the env's observation, or a class with reset() and act(observation)
