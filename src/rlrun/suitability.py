"""Refusing an algorithm that can't learn in an env, and naming those that can."""

from rlrun.config.compose import Sources, compose
from rlrun.config.schema import Settings
from rlrun.envs.build import EnvFacts
from rlrun.errors import UsageError

MAIN_ALGORITHMS = ("ppo", "a2c", "dqn", "td3", "sac", "ppo_gnn")


def check_suitable(settings: Settings, facts: EnvFacts) -> None:
    if not (obstacle := settings.algo.obstacle(facts.spaces)):
        return
    found = facts.action_space if "actions" in obstacle else facts.observation_space
    others = [compose({"algo": name, "env": settings.env.id}, Sources()).settings.algo for name in MAIN_ALGORITHMS]
    suited = ", ".join(each.name for each in others if not each.obstacle(facts.spaces))
    raise UsageError(f"{settings.algo.name} {obstacle}, but {settings.env.id} has {found}.\nFor this env: {suited}.")
