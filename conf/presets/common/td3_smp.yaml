# Body definitions. `observations` and `action` index the env's observation and action; limbs of one `type` have the same role.

envs:
  BipedalWalker: &walker
    algo:
      body:
        - {name: hull, type: 0, observations: [0, 1, 2, 3, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23]}
        - {name: hip_1, parent: hull, type: 1, observations: [4, 5], action: 0}
        - {name: knee_1, parent: hip_1, type: 2, observations: [6, 7, 8], action: 1}
        - {name: hip_2, parent: hull, type: 1, observations: [9, 10], action: 2}
        - {name: knee_2, parent: hip_2, type: 2, observations: [11, 12, 13], action: 3}
  BipedalWalkerHardcore: *walker
  Hopper:
    algo:
      body:
        - {name: torso, type: 0, observations: [0, 1, 5, 6, 7]}
        - {name: thigh, parent: torso, type: 1, observations: [2, 8], action: 0}
        - {name: leg, parent: thigh, type: 2, observations: [3, 9], action: 1}
        - {name: foot, parent: leg, type: 3, observations: [4, 10], action: 2}
  Walker2d:
    algo:
      body:
        - {name: torso, type: 0, observations: [0, 1, 8, 9, 10]}
        - {name: right_thigh, parent: torso, type: 1, observations: [2, 11], action: 0}
        - {name: right_leg, parent: right_thigh, type: 2, observations: [3, 12], action: 1}
        - {name: right_foot, parent: right_leg, type: 3, observations: [4, 13], action: 2}
        - {name: left_thigh, parent: torso, type: 1, observations: [5, 14], action: 3}
        - {name: left_leg, parent: left_thigh, type: 2, observations: [6, 15], action: 4}
        - {name: left_foot, parent: left_leg, type: 3, observations: [7, 16], action: 5}
  HalfCheetah:
    algo:
      body:
        - {name: torso, type: 0, observations: [0, 1, 8, 9, 10]}
        - {name: back_thigh, parent: torso, type: 1, observations: [2, 11], action: 0}
        - {name: back_shin, parent: back_thigh, type: 2, observations: [3, 12], action: 1}
        - {name: back_foot, parent: back_shin, type: 3, observations: [4, 13], action: 2}
        - {name: front_thigh, parent: torso, type: 1, observations: [5, 14], action: 3}
        - {name: front_shin, parent: front_thigh, type: 2, observations: [6, 15], action: 4}
        - {name: front_foot, parent: front_shin, type: 3, observations: [7, 16], action: 5}
