# Changes to Dreamer's settings from Wang et al. 2022.

all:
  algo: {pool: {updates: 5}}
