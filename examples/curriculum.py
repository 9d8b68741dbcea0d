"""A callback of your own. From this folder:

rlrun env=corridor:Corridor-v0 'callbacks=[{_target_: curriculum.Lengthen, longest: 20}]' eval.env.kwargs.length=20 \\
    steps=4e4
"""


class Lengthen:
    """Makes the corridor one cell longer each time that the agent has learned to reach its end."""

    def __init__(self, shortest: int = 2, longest: int = 20) -> None:
        self.length, self.longest = shortest, longest
        self.episodes_at_change = 0

    def on_start(self, run) -> None:
        run.envs.set_attr("length", self.length)

    def on_update(self, run) -> None:
        episodes = run.metrics["train/episodes"]
        # The success rate is over the last 20 episodes, so wait until they are all from this corridor.
        is_learned = episodes - self.episodes_at_change >= 20 and run.metrics["train/is_success"] >= 0.9
        if is_learned and self.length < self.longest:
            self.length, self.episodes_at_change = self.length + 1, episodes
            run.envs.set_attr("length", self.length)
        run.log({"curriculum/length": self.length})

    def state_dict(self) -> dict:
        return {"length": self.length, "episodes_at_change": self.episodes_at_change}

    def load_state_dict(self, state: dict) -> None:
        self.length, self.episodes_at_change = state["length"], state["episodes_at_change"]
