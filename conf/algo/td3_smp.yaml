# TD3 with a shared modular policy: all limbs of a body share the same two networks.

defaults:
  - td3
  - _self_

name: td3_smp           # set by algo=NAME
_target_: rlrun.algos.td3.ModularTD3

body: []                # the limbs; presets/common/td3_smp.yaml has those of four envs

modular:
  hidden: [64, 64]      # layer widths of the bottom-up and top-down networks
  message_units: 32     # size of a message between limbs
  limb_width: 16        # maximum number of observation elements per limb
  limb_types: 4         # number of limb types in the one-hot input
  child_slots: 2        # maximum number of children per limb
  critics: plain        # plain: MLPs as in algo.net; modular: tree networks that sum per-limb values
