"""Run folders with chosen results, written without training."""

import json
from pathlib import Path

import yaml

from rlrun.evaluation.stored import StoredEvaluation, write_evaluations
from rlrun.runs.folder import RunFolder


def store(name, score, seed, env="CartPole-v1", status="finished", preset="tuned", cost=None, algo_name="ppo", **algo):
    folder = Path("runs", name)
    folder.mkdir(parents=True)
    config = {"seed": seed, "preset": preset, "device": name, "steps": 400}
    (folder / "config.yaml").write_text(
        yaml.safe_dump(config | {"env": {"id": env}, "algo": {"name": algo_name, **algo}})
    )
    summary = {"status": status, "step": 200, "seconds": 4, "eval_return": score}
    summary |= {} if cost is None else {"eval_metrics": {"return": score, "cost": cost}}
    (folder / "summary.json").write_text(json.dumps(summary))
    rows = [
        {"step": 100 * row, "seconds": 2 * row, "train/return": row * (score or 1), "loss/value": seed + 1 / row}
        for row in (1, 2)
    ]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows) + '{"step": 3')
    return folder


def store_episodes(name, episodes, seed, episode_seed=0, **settings):
    """A run that keeps each test episode. An episode is its return, or all its numbers."""
    episodes = [each if isinstance(each, dict) else {"return": each} for each in episodes]
    means = {key: sum(each[key] for each in episodes) / len(episodes) for key in episodes[0]}
    folder = RunFolder(store(name, means["return"], seed, **settings))
    folder.update_summary(eval_metrics=means)
    write_evaluations(folder, "final", [StoredEvaluation("final", {}, episode_seed, 200, episodes)])
    return folder
