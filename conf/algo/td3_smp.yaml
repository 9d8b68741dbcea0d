# TD3 with a shared modular policy: one pair of networks for every limb of a body.

defaults:
  - td3
  - _self_

_target_: rlrun.algos.td3.ModularTD3

body: []                # the limbs; presets/common/td3_smp.yaml has BipedalWalker's and HalfCheetah's

modular:
  hidden: [64, 64]      # widths of the layers of the upward network and of the downward one
  message_units: 32     # of a message between limbs
  limb_width: 16        # most numbers that a limb observes
  limb_types: 4         # kinds of limb that the one-hot input tells apart
  child_slots: 2        # most children of a limb
  critics: plain        # plain: MLPs as in algo.net; modular: trees whose limbs' values are summed
