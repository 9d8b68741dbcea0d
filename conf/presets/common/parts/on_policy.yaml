# Beside a data set, which shows where the rewards are.

given:
  data:
    algo: {novelty_bonus: 0.0}
