# Deep Q-learning, for discrete actions.

defaults:
  - parts/off_policy@_here_
  - _self_

_target_: rlrun.algos.dqn.DQN

max_grad_norm: 10.0
huber_delta: 100.0      # errors up to this are squared; a small value makes rare, large errors count for little
double: true            # the online network picks the next action, and the target network values it
dueling: true           # separate outputs for the state's value and for the advantages
exploration: epsilon    # epsilon: random actions at that rate; boltzmann: sample from softmax(Q / temperature)
exploration_share: 0.2  # of the schedule, over which epsilon or the temperature falls
epsilon_start: 1.0      # chance of a random action at first
epsilon_end: 0.02       # and after falling in a straight line
temperature_start: 1.5  # in units of return, at first
temperature_end: 0.5    # and after falling geometrically
