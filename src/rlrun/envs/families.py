"""The families of envs that rlrun knows. Presets are chosen by family, then by env."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Family:
    """Envs from one package, which share preprocessing and presets."""

    examples: str
    module: str  # where its envs' entry points are
    extra: str | None = None
    id_prefixes: tuple[str, ...] = ()  # ids that are registered only once `imports` are imported
    imports: tuple[str, ...] = ()


FAMILIES = {
    "atari": Family("Pong, Breakout, ALE/Pong-v5", "ale_py"),
    "classic_control": Family("CartPole, Acrobot, Pendulum", "gymnasium.envs.classic_control"),
    "toy_text": Family("Taxi, FrozenLake", "gymnasium.envs.toy_text"),
    "box2d": Family("LunarLander, BipedalWalker, CarRacing", "gymnasium.envs.box2d", "box2d"),
    "mujoco": Family("HalfCheetah, Hopper", "gymnasium.envs.mujoco", "mujoco"),
    "dm_control": Family(
        "dm_control/cartpole-balance-v0", "shimmy", "dm-control", ("dm_control/",), ("dm_control", "shimmy")
    ),
    "minigrid": Family("MiniGrid-Empty-5x5-v0", "minigrid", "minigrid", ("MiniGrid-", "BabyAI-"), ("minigrid",)),
    "minatar": Family("minatar.gym:MinAtar/Breakout-v1", "minatar"),
    "graph": Family("GraphCrawl", "rlrun.envs.crawl"),
}
