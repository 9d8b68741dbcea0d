# What PPO and A2C count as novel.

spaces:
  image: &elements
    algo: {novelty_measure: elements}
  grid: *elements

families:
  atari:  # This leaves the bonus off, as it is in published scores.
    algo: {novelty_measure: neighbours}
