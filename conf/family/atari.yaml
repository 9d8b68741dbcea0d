# The standard Atari preprocessing, under every algorithm and preset.

env:
  action_repeat: 4
  frame_stack: 4
  image_size: 84
  grayscale: true
