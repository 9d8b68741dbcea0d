"""What a run prints when it ends."""

from pathlib import Path
from typing import Any

from rlrun.envs.build import EnvFacts
from rlrun.runs.console import counted, duration, number, quoted
from rlrun.runs.scores import SUCCESS_NAMES
from rlrun.system import torchrun


def headline(summary: dict[str, Any]) -> str:
    text = f"{summary['status'].capitalize()} at step {summary['step']:,} after {duration(summary['seconds'])}."
    if not summary["eval_episodes"]:
        return text
    mean, deviation = number(summary["eval_return"]), number(summary["eval_return_std"])
    text += f" Evaluation return {mean} ± {deviation} over {counted(summary['eval_episodes'], 'episode')}"
    if summary["eval_success_rate"] is not None:
        text += f", success rate {summary['eval_success_rate']:.0%}"
    if summary["eval_metric"] not in ("return", *SUCCESS_NAMES):
        text += f", {summary['eval_metric']} {number(summary['eval_score'])}"
    return text + "."


def closing_summary(summary: dict[str, Any], folder: Path, facts: EnvFacts, logged_to: dict[str, str | None]) -> str:
    """The headline, where the time went, where the results are, and the commands that may come next."""
    run = quoted(folder)
    hints = {"Time": _time_shares(summary), "Run": str(folder), **logged_to}
    if summary["status"] == "finished":
        evaluate = f"rlrun eval {run}" + " env=my_module:MyEnv" * facts.is_in_main
        hints |= {"Watch": f"{evaluate} video=true"} if facts.can_draw else {"Evaluate": evaluate}
        hints |= {} if facts.spaces.has_graphs else {"Export": f"rlrun export {run}"}
    elif facts.is_in_main:
        hints |= {"Continue": f"call rlrun.train as before, with out={run}"}
    else:
        hints |= {"Continue": f"{torchrun.command()} resume {run}"}
    hints = {label: text for label, text in hints.items() if text}
    width = max(9, *map(len, hints))
    return "\n".join([headline(summary), *(f"  {label:<{width}} {text}" for label, text in hints.items())])


def _time_shares(summary: dict[str, Any]) -> str:
    total = summary["seconds"]
    spent = sorted(summary.get("seconds_in", {}).items(), key=lambda item: -item[1])
    spent.append(("other", total - sum(seconds for _, seconds in spent)))
    return ", ".join(f"{activity} {seconds / total:.0%}" for activity, seconds in spent if seconds > 0.01 * total)
