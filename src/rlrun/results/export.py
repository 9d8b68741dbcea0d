"""`rlrun export`: a policy as an ONNX graph, checked against the policy itself."""

import logging
import warnings
from contextlib import closing
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from rlrun.agent import SavedPolicy
from rlrun.compose.validation import check
from rlrun.config.schema import Natural, Section
from rlrun.envs.local import LocalEnvs
from rlrun.envs.spaces import LARGEST_RANGE, Actions
from rlrun.errors import RunError, UsageError, import_extra
from rlrun.experience.collector import Collector
from rlrun.nets.policy import Policy, Tensors
from rlrun.runs import randomness
from rlrun.runs.files import write_output

log = logging.getLogger(__name__)

TOLERANCE = 1e-5  # of the action range
STATE_TOLERANCE = 1e-4  # of the state's largest number
CHECKED_ENVS, CHECKED_STEPS = 3, 32


class ExportOptions(Section):
    """The keys of `rlrun export`."""

    out: str | None = None
    checkpoint: Literal["last", "best"] | Natural = "last"


class _Graph(nn.Module):
    """A policy with flat arguments: the observation's parts, then the state. Out come the action and the state."""

    def __init__(self, policy: Policy, names: list[str]) -> None:
        super().__init__()
        self.policy, self.names = policy, names

    def forward(self, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        observation, state = dict(zip(self.names, inputs, strict=False)), tuple(inputs[len(self.names) :])
        episode_start = torch.zeros(inputs[0].shape[0], dtype=torch.bool)
        decision = self.policy(observation, state, episode_start, explore=False)
        return decision.action, *decision.state


def export_run(run: Path, assignments: dict[str, Any]) -> None:
    options = check(ExportOptions, assignments, [])
    if options.out and Path(options.out).suffix != ".onnx":
        raise UsageError(f"out={options.out}: the name should end in .onnx.")
    for module in ("onnx", "onnxscript", "onnxruntime"):
        import_extra(module, "onnx", "rlrun export")
    saved = SavedPolicy(run, options.checkpoint)
    if saved.spaces.has_graphs:
        raise UsageError(
            "a policy that reads graphs can't be exported: its shapes depend on each graph's size.\n"
            "Use it from Python, with rlrun.load."
        )
    observations = _sample_observations(saved)
    graph = _Graph(saved.policy, list(observations[0])).eval()
    model = _convert(graph, observations[0])
    signature = _verify(model, graph, observations, saved.spaces.actions)
    out = Path(options.out).expanduser() if options.out else saved.folder.path / "policy.onnx"
    write_output(out, model)
    log.info("Wrote %s, the policy of step %s. It acts as the policy does in onnxruntime.", out, f"{saved.step:,}")
    log.info("%s", signature)


def _sample_observations(saved: SavedPolicy) -> list[Tensors]:
    """A stretch of play, [env, ...] at each step; then real values far out of range, to saturate the actions."""
    with (
        randomness.isolated(0, saved.policy.device),
        closing(LocalEnvs(saved.settings.env, saved.spaces, CHECKED_ENVS)) as envs,
    ):
        collector = Collector(envs, saved.spaces, saved.policy, seed=0)
        collector.start()
        collector.fill(CHECKED_STEPS, should_pause=lambda: False)
    observation = collector.take().segment.observation
    steps = [{name: each[time] for name, each in observation.items()} for time in range(CHECKED_STEPS)]
    extremes = [
        {name: each * factor if each.is_floating_point() else each for name, each in steps[-1].items()}
        for factor in (30, -30)
    ]
    return steps + extremes


def _convert(graph: _Graph, observation: Tensors) -> bytes:
    state = graph.policy.initial_state(CHECKED_ENVS)
    inputs = tuple(each.clone() for each in (*observation.values(), *state))
    batch = torch.export.Dim("batch")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                graph,
                (inputs,),
                input_names=[*graph.names, *(f"state_{index}" for index in range(len(state)))],
                output_names=["action", *(f"next_state_{index}" for index in range(len(state)))],
                dynamic_shapes=(tuple({0: batch} for _ in inputs),),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().splitlines()[0]
        raise RunError(f"this policy can't be written as ONNX: {reason}") from error
    assert program is not None
    return program.model_proto.SerializeToString()


def _verify(model: bytes, graph: _Graph, observations: list[Tensors], actions: Actions) -> str:
    """Raise unless onnxruntime gives the policy's actions and states at two batch sizes. Returns the signature.

    Both start each step from the same state, as a recurrent network may amplify rounding without limit.
    """
    import onnxruntime

    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    names = [each.name for each in session.get_inputs()]
    span = np.subtract(actions.high, actions.low).reshape(actions.shape)
    for size in (CHECKED_ENVS, 1):
        state = list(graph.policy.initial_state(size))
        for observation in observations:
            parts = [each[:size] for each in observation.values()]
            feed = dict(zip(names, [each.numpy() for each in (*parts, *state)], strict=True))
            action, *state = graph((*parts, *state))
            exported, *exported_state = session.run(None, feed)
            scale = np.where(
                span < LARGEST_RANGE, span, np.maximum(1, np.abs(action.numpy()))
            )  # Some actions have no bounds.
            if not (np.abs(exported - action.numpy()) <= TOLERANCE * scale).all():
                raise RunError(f"the exported graph gives {exported} where the policy gives {action.numpy()}")
            for theirs, ours in zip(exported_state, state, strict=True):
                if np.abs(theirs - ours.numpy()).max() > STATE_TOLERANCE * max(1.0, float(ours.abs().max())):
                    raise RunError("the exported graph's next state is not the policy's")
    sides = {"Inputs": session.get_inputs(), "Outputs": session.get_outputs()}
    return "\n".join(
        f"  {side:<8}"
        + ", ".join(f"{each.name} {each.type[7:-1]}[{', '.join(map(str, each.shape))}]" for each in values)
        for side, values in sides.items()
    )
