# Settings shared by DQN, TD3 and SAC.

defaults:
  - /algo/parts/learner@_here_
  - _self_

rollout_steps: 4        # steps per env in each rollout
replay_size: 300_000    # replay buffer rows: one per step, plus env.frame_stack per episode start
learning_starts: 2_000  # steps collected before the first update
updates_per_step: 0.25  # gradient steps per env step, regardless of the number of envs
batch_size: 128         # transitions per gradient step
lr: 1.0e-3              # initial learning rate
anneal_lr_to: 0.05      # fraction of `lr` left at the end of the schedule; 1: constant
gamma: 0.99             # discount factor
novelty_bonus: 0.03     # size of a bonus for rare observations, until rewards depend on the state; 0: none
novelty_measure: neighbours  # what is rare. neighbours: a vector with few like it; elements: a cell or pixel that is seldom so
noise_repeat: 32        # most steps for which a random action is held, in DQN times epsilon; 1: each step draws anew
clip_rewards: false     # clip rewards to [-1, 1] for learning; reported returns stay unclipped
scale_rewards: true     # divide rewards by the root mean square of those that were not zero
n_step: 3               # length of the n-step return in the TD target
tau: 0.02               # Polyak averaging rate of the target networks; 1: a hard copy
target_every: 2         # gradient steps between target network updates
prioritized: false      # prioritised replay: sample transitions by their last absolute TD error
priority_exponent: 0.6  # prioritised replay's alpha; 0: uniform; 1: proportional to the TD error
importance_exponent: 0.4  # prioritised replay's initial beta (importance-sampling correction); annealed to 1
hindsight: false        # hindsight replay, for envs with an achieved_goal, a desired_goal and compute_reward
data_share: 0.5         # with data=: the share of each batch that is drawn from it; 1: no env steps are taken
imitation_coef: 10.0    # with data=: initial weight of a loss that draws the policy to the data's actions; 0: none
imitation_updates: 5_000  # with data=: gradient steps over which that weight falls to 0; null: it stays
imitation_floor: 0.05   # with data=: a further weight that stays, in units of the rewards; it settles near ties between actions

net: {hidden: [128, 128], activation: relu}
