# The length of a run: gradient steps on data, or env steps with a teacher.

given:
  data: {steps: 10_000}
  teacher: {steps: 100_000}
