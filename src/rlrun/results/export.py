"""`rlrun export`: a policy as an ONNX graph, checked against the policy itself."""

import json
import logging
import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rlrun.agent import SavedPolicy
from rlrun.algos.baselines import RulePolicy
from rlrun.envs.actions import LARGEST_RANGE, Actions
from rlrun.envs.masks import MASK
from rlrun.envs.parts import dotted
from rlrun.envs.spaces import Spaces
from rlrun.errors import RunError, UsageError, import_extra
from rlrun.nets.actor_critic import ActorCritic
from rlrun.nets.policy import Policy, Tensors
from rlrun.runs.files import write_output
from rlrun.runs.policy_probe import draw_observations

log = logging.getLogger(__name__)


TOLERANCE = 1e-5  # of the action range
STATE_TOLERANCE = 1e-4  # of the state's largest number
CHECKED_BATCH = 3
STEPS = 32
FAR = 30


class _Graph(nn.Module):
    """A policy with flat arguments: the observation's parts and the state in; the action's parts and the state out."""

    def __init__(self, policy: Policy, spaces: Spaces) -> None:
        super().__init__()
        self.policy, self.actions = policy, spaces.actions
        self.mask_part = _mask_part(spaces)
        self.names = [part.name for part in spaces.parts]
        if spaces.masked and not self.mask_part:
            self.names.append(MASK)
        # Where a game hides information, its player must draw from them.
        self.gives_odds = bool(spaces.roster) and isinstance(policy, ActorCritic) and self.actions.kind == "Discrete"

    def forward(self, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        observation, state = dict(zip(self.names, inputs, strict=False)), tuple(inputs[len(self.names) :])
        if self.mask_part:
            observation[MASK] = observation[self.mask_part].flatten(1)[:, -sum(self.actions.sizes) :] != 0
        episode_start = torch.zeros(inputs[0].shape[0], dtype=torch.bool)
        decision = self.policy(observation, state, episode_start, explore=False)
        outputs = *self._parts_of(decision.action), *decision.state
        if self.gives_odds and isinstance(self.policy, ActorCritic):
            output = self.policy.network(observation, state, episode_start[None], None, False)
            return *outputs, output.dist_params[:, 0].exp()
        return outputs

    def _parts_of(self, action: Tensor) -> Iterator[Tensor]:
        for leaf, place in self.actions.columns.values():
            part = action[:, place].reshape(-1, *leaf.shape) if self.actions.children else action
            if leaf.kind != "Box":
                yield part.long()
            else:
                yield part if leaf.dtype.startswith("float") else part.to(getattr(torch, leaf.dtype))


def _mask_part(spaces: Spaces) -> str | None:
    """The part of the observation that is the mask, flag for flag, and so needn't be given twice."""
    if spaces.masked and spaces.masks.source == "observation":
        for part in spaces.parts:
            if part.path == (MASK,) and math.prod(part.shape[spaces.masks.is_stacked :]) == sum(spaces.actions.sizes):
                return part.name
    return None


def export_run(run: Path, out: str | None, checkpoint: str | int) -> None:
    for module in ("onnx", "onnxscript", "onnxruntime"):
        import_extra(module, "onnx", "rlrun export")
    saved = SavedPolicy(run, checkpoint, needs_env=False)
    if isinstance(saved.policy, RulePolicy):
        raise UsageError("a baseline has no network to export. Use it from Python, with rlrun.load.")
    if saved.spaces.has_graphs:
        raise UsageError(
            "a policy that reads graphs can't be exported: its shapes depend on each graph's size.\n"
            "Use it from Python, with rlrun.load."
        )
    graph = _Graph(saved.policy, saved.spaces.for_actor).eval()
    probes = probe_observations(saved.spaces, saved.policy, CHECKED_BATCH)
    if graph.mask_part:
        probes = [each | {graph.mask_part: _as_part(each[MASK], each[graph.mask_part])} for each in probes]
    observations = [{name: each[name] for name in graph.names} for each in probes]
    model = _convert(graph, observations[0], _metadata(saved))
    signature = _verify(model, graph, observations)
    path = Path(out).expanduser() if out else saved.folder.path / "policy.onnx"
    write_output(path, model)
    log.info("Wrote %s, the policy of step %s. It acts as the policy does in onnxruntime.", path, f"{saved.step:,}")
    log.info("%s", signature)
    if saved.stored.eval.opponent:
        way_out = "draw from `probabilities`" if graph.gives_odds else "use rlrun.load and agent.act(..., sample=True)"
        log.info("`action` is the most likely one. Where a game hides information, %s instead.", way_out)


def _as_part(mask: Tensor, like: Tensor) -> Tensor:
    return mask.repeat(1, like[0].numel() // mask.shape[1]).view_as(like).to(like.dtype)


def _convert(graph: _Graph, observation: Tensors, metadata: dict[str, str]) -> bytes:
    state = graph.policy.initial_state(CHECKED_BATCH)
    inputs = tuple(each.clone() for each in (*observation.values(), *state))
    batch = torch.export.Dim("batch")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                graph,
                (inputs,),
                input_names=[*graph.names, *(f"state_{index}" for index in range(len(state)))],
                output_names=[
                    *(dotted("action", path) for path in graph.actions.columns),
                    *(f"next_state_{index}" for index in range(len(state))),
                    *["probabilities"] * graph.gives_odds,
                ],
                dynamic_shapes=(tuple({0: batch} for _ in inputs),),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().splitlines()[0]
        raise RunError(f"this policy can't be written as ONNX: {reason}") from error
    assert program is not None
    program.model.metadata_props.update(metadata)
    return program.model_proto.SerializeToString()


def _verify(model: bytes, graph: _Graph, observations: list[Tensors]) -> str:
    """Raise unless onnxruntime gives the policy's actions and states at two batch sizes. Returns the signature.

    Both start each step from the same state, as a recurrent network may amplify rounding without limit.
    """
    import onnxruntime

    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    names = [each.name for each in session.get_inputs()]
    leaves = [leaf for leaf, _ in graph.actions.columns.values()]
    for size in (CHECKED_BATCH, 1):
        state = list(graph.policy.initial_state(size))
        for observation in observations:
            parts = [each[:size] for each in observation.values()]
            feed = dict(zip(names, [each.numpy() for each in (*parts, *state)], strict=True))
            outputs, exported = graph((*parts, *state)), session.run(None, feed)
            for leaf, ours, theirs in zip(leaves, outputs, exported, strict=False):
                _compare(theirs, ours.numpy(), leaf)
            state = list(outputs[len(leaves) :][: len(state)])
            for theirs, ours in zip(exported[len(leaves) :], outputs[len(leaves) :], strict=True):
                if np.abs(theirs - ours.numpy()).max() > STATE_TOLERANCE * max(1.0, float(ours.abs().max())):
                    raise RunError("the exported graph's next state is not the policy's")
    sides = {"Inputs": session.get_inputs(), "Outputs": session.get_outputs()}
    return "\n".join(
        f"  {side:<8}"
        + ", ".join(f"{each.name} {each.type[7:-1]}[{', '.join(map(str, each.shape))}]" for each in values)
        for side, values in sides.items()
    )


def _compare(exported: NDArray[Any], action: NDArray[Any], space: Actions) -> None:
    span = np.subtract(space.high, space.low, dtype=float).reshape(space.shape)
    scale = np.where(span < LARGEST_RANGE, span, np.maximum(1, np.abs(action)))  # Some actions have no bounds.
    if not (np.abs(exported.astype(float) - action) <= TOLERANCE * scale).all():
        raise RunError(f"the exported graph gives {exported} where the policy gives {action}")


def probe_observations(spaces: Spaces, policy: Policy, batch: int) -> list[Tensors]:
    """[batch, ...] at each step: values like those of training, then far out of range, to saturate the actions."""
    generator = np.random.default_rng(0)
    steps = [draw_observations(spaces, policy, batch, generator) for _ in range(STEPS)]
    return steps + [
        {name: each * factor if each.is_floating_point() else each for name, each in steps[-1].items()}
        for factor in (FAR, -FAR)
    ]


def _metadata(saved: SavedPolicy) -> dict[str, str]:
    """What a program needs to know of a file that has left its run. Bounds are JSON, flat, and null if infinite."""
    summary, env = saved.folder.summary(), saved.stored.env
    about = {"run": saved.folder.path.resolve().name, "name": summary.get("name"), "step": saved.step}
    about |= {"env": env.id, "algo": saved.stored.algo.name, "git_commit": summary.get("git_commit")}
    if roster := saved.spaces.roster:
        about["agents"] = json.dumps([seat.name for seat in roster.seats])
    for path, (leaf, _) in saved.spaces.actions.columns.items():
        for side, bounds in (("low", leaf.low), ("high", leaf.high)):
            about[f"{dotted('action', path)}_{side}"] = json.dumps(
                [each if math.isfinite(each) else None for each in bounds]
            )
    return {key: str(value) for key, value in about.items() if value is not None}
