# The length of a run, in gradient steps.

all:
  steps: 20_000
