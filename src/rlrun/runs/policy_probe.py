"""A few observations and a policy's answers to them. Stored with its weights, they show that its code has changed.

Weights of the right shapes load without complaint into another function.
"""

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import GraphInstance
from numpy.typing import NDArray
from torch import Tensor, nn

from rlrun.compose.trust import Stored, consent, stored_code
from rlrun.envs.graphs import encode_graph
from rlrun.envs.masks import MASK
from rlrun.envs.parts import Part
from rlrun.envs.spaces import Arrays, Spaces, stack
from rlrun.errors import UsageError
from rlrun.nets.inputs import Inputs
from rlrun.nets.normalizer import Normalizer
from rlrun.nets.policy import CPU, Policy, Tensors, load_weights, to_device, to_tensors
from rlrun.runs import randomness
from rlrun.runs.checkpoints import Checkpoint
from rlrun.runs.sources import imported_source, methods_of, stored_source

log = logging.getLogger(__name__)

ROWS = 8
GRAPH_NODES = 5
LONGEST_ANSWER = 64  # numbers that are kept of each row
TOLERANCE, GPU_TOLERANCE = 1e-3, 2e-2  # of an answer's largest number. A GPU's convolutions have 10 bits.


def probe_policy(policy: Policy, spaces: Spaces) -> dict[str, Any] | None:
    """None for a policy that refuses made-up observations, or whose answers are random."""
    if not list(policy.parameters()):
        return None
    try:
        observations = draw_observations(spaces, policy, ROWS, np.random.default_rng(0), within_bounds=True)
        answers = _answers(policy, observations, 0)
        again = _answers(policy, observations, 1) if has_users_layers(policy) else {}
    except Exception:  # It must not cost the run its checkpoint.
        return None
    tolerance = TOLERANCE if policy.device == CPU else GPU_TOLERANCE
    if _difference(answers, again, tolerance):
        return None
    return {"observations": observations, "answers": answers, "tolerance": tolerance}


def load_checked(policy: Policy, checkpoint: Checkpoint, run: Path) -> None:
    """Give a policy on the CPU a checkpoint's weights, and refuse it unless it then answers as it did."""
    stored = Stored.at(run)
    has_copies = stored_code(run, stored.summaries[run]).is_dir() and not consent().trust
    way_out = "\nTo use the code that the run stored, add trust=true (to rlrun.load, trust=True)." if has_copies else ""
    try:
        load_weights(policy, checkpoint["policy"], str(run))
    except UsageError as error:
        raise UsageError(f"{error}{way_out}") from error
    if probe := checkpoint.get("probe"):
        answers = _answers(policy.eval(), probe["observations"], 0)
        if name := _difference(to_device(probe["answers"], CPU), answers, probe["tolerance"]):
            finding = f"With the same weights and observations, its {name} differs"
            if stored.edited_files() or not consent().trust:
                way_out = (
                    way_out
                    or "\nRestore that code. If it is the same, and only computes differently here, add trust=true."
                )
                raise UsageError(f"{run}: the network's code has changed since it was trained. {finding}.{way_out}")
            log.warning("%s: the network is not quite the one that was trained. %s.", run, finding)
    elif has_users_layers(policy) and (name := _edited_layer(policy, stored)):
        raise UsageError(f"{run}: the network's code has changed since it was trained: {name} was edited.{way_out}")


def _edited_layer(policy: Policy, stored: Stored) -> str | None:
    """Without a probe, as in older runs, the run's copies of the layers' source have to tell."""
    copies, edited = stored_code(stored.path, stored.summaries[stored.path]), stored.edited_files()
    for kind in dict.fromkeys(kind for module in policy.modules() for kind in type(module).__mro__):
        now, then = imported_source(kind.__module__), stored_source(copies, kind.__module__)
        if now and then and now.name in edited:
            ours, theirs = (methods_of(each.content, kind.__name__, ("__init__", "forward")) for each in (now, then))
            if ours != theirs:
                return kind.__name__
    return None


def has_users_layers(policy: Policy) -> bool:
    return bool(_users_modules(policy))


@torch.no_grad()
def _answers(policy: Policy, observations: Tensors, seed: int) -> Tensors:
    """Of two steps, so that memory counts. An action alone would hide most changes, so the user's layers count too."""
    answers: Tensors = {}

    def note(name: str, value: Any) -> None:
        if isinstance(value, Tensor) and value.dim() and value.numel():
            rows = value.reshape(ROWS if len(value) == ROWS else 1, -1)
            answers[name] = rows[:, :: 1 + (rows.shape[1] - 1) // LONGEST_ANSWER].to(CPU, torch.float32, copy=True)
        elif isinstance(value, tuple | list | dict):
            for key, each in value.items() if isinstance(value, dict) else enumerate(value):
                note(f"{name}.{key}", each)

    device, state = policy.device, policy.initial_state(ROWS)
    with ExitStack() as hooks, randomness.isolated(seed, device):
        for name, module in _users_modules(policy):
            hooks.enter_context(module.register_forward_hook(lambda _, __, out, name=name: note(f"layer {name}", out)))
        for step in range(2):
            batch = {name: each.roll(step, 0).to(device) for name, each in observations.items()}
            action, extras, state = policy(batch, state, torch.full((ROWS,), step == 0, device=device), explore=False)
    note("action", action)
    note("state", state)
    note("value", extras.get("value"))
    return answers


def _users_modules(parent: nn.Module, prefix: str = "") -> list[tuple[str, nn.Module]]:
    """The outermost that aren't rlrun's or torch's. Of a policy of the user's, that means its children."""
    found = []
    for name, child in parent.named_children():
        is_users = any(not type(each).__module__.startswith(("rlrun.", "torch.")) for each in (parent, child))
        if is_users and not isinstance(child, torch.jit.ScriptModule):  # Those take no hooks.
            found.append((prefix + name, child))
        else:
            found += _users_modules(child, f"{prefix}{name}.")
    return found


def _difference(before: Tensors, now: Tensors, tolerance: float) -> str | None:
    """The name of the first answer that differs by more than rounding."""
    for name in (name for name in before if name in now and before[name].shape == now[name].shape):
        scale = float(before[name].nan_to_num(0, 0, 0).abs().max())
        is_close = torch.isclose(now[name], before[name], rtol=0, atol=tolerance * scale + 1e-6, equal_nan=True)
        close_calls = 0 if name.startswith("layer") else ROWS // 2  # Rounding may tip discrete choices.
        if (~is_close).any(1).sum() > close_calls:
            return name
    return None


def draw_observations(
    spaces: Spaces, policy: Policy, batch: int, generator: np.random.Generator, within_bounds: bool = False
) -> Tensors:
    """[batch, ...] on the CPU: values like those of training."""
    normalizers = {
        part.name: getattr(reader, "normalizer", None)
        for inputs in policy.modules()
        if isinstance(inputs, Inputs)
        for part, reader in zip(inputs.parts, inputs.readers, strict=True)
    }
    arrays: Arrays = {}
    for part in spaces.parts:
        if part.kind == "graph":
            nodes = spaces.actions.sizes[0] if spaces.node_actions else GRAPH_NODES
            arrays |= stack([_draw_graph(part, nodes, generator) for _ in range(batch)])
            continue
        values = _draw(part, normalizers.get(part.name), batch, generator)
        if within_bounds:
            values = values.reshape(batch, -1).clip(part.low, part.high).reshape(values.shape)
        arrays[part.name] = (values.clip(0, 255) if part.dtype == "uint8" else values).astype(part.dtype)
    if spaces.masked:
        scores = [generator.random((batch, size)) for size in spaces.actions.sizes]
        arrays[MASK] = np.hstack([each >= each.max(1, keepdims=True) / 2 for each in scores])  # never empty
    return to_tensors(arrays, CPU)


def _draw(part: Part, normalizer: Normalizer | None, batch: int, generator: np.random.Generator) -> NDArray[Any]:
    shape = (batch, *part.shape)
    if part.kind == "categories":
        return np.reshape(part.starts, part.shape) + generator.integers(np.reshape(part.sizes, part.shape), size=shape)
    if normalizer:
        return generator.normal(normalizer.centre.numpy(force=True), normalizer.deviation.numpy(force=True), shape)
    return generator.uniform(0, part.span, shape) if part.kind == "image" else generator.normal(size=shape)


def _draw_graph(part: Part, count: int, generator: np.random.Generator) -> Arrays:
    """With as many links as nodes."""
    nodes, edges = (
        start + generator.integers(size, size=count) if size else generator.normal(size=(count, width))
        for width, size, start in zip(part.shape, part.sizes, part.starts, strict=True)
    )
    graph = GraphInstance(nodes, edges, generator.integers(count, size=(count, 2)))
    return encode_graph(graph, part.name, part.shape, part.sizes, part.starts)
