# Deep Q-learning, for discrete actions.

defaults:
  - parts/off_policy@_here_
  - _self_

name: dqn               # set by algo=NAME
_target_: rlrun.algos.dqn.DQN

max_grad_norm: 10.0
huber_delta: 100.0      # the Huber loss is quadratic up to this TD error; small values down-weight rare, large errors
double: true            # double Q-learning: the online network picks the next action, the target network evaluates it
dueling: true           # dueling head: separate outputs for the state value and the advantages
exploration: epsilon    # epsilon: epsilon-greedy; boltzmann: sample from softmax(Q / temperature)
exploration_share: 0.2  # fraction of the schedule over which epsilon or the temperature decays
epsilon_start: 1.0      # initial probability of a random action
epsilon_end: 0.02       # final probability, after linear decay
temperature_start: 1.5  # initial Boltzmann temperature, in units of the Q-values
temperature_end: 0.5    # final temperature, after exponential decay
