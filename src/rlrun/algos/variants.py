"""What a subclass of PPO, A2C, DQN, TD3 or SAC builds on: a loss with a head of its own, and checks of its methods."""

import inspect
from typing import Any, ClassVar

from torch import Tensor, nn

from rlrun.algos.contract import Context, load_states, states
from rlrun.envs.spaces import Spaces
from rlrun.errors import UsageError
from rlrun.experience.replay import Batch
from rlrun.nets.policy import Policy, Tensors

OVERRIDABLE = "policy_loss", "value_loss", "next_value", "auxiliary_loss"


class UpdateRule:
    """The base of the five. `head` is no part of the policy, so a variant acts and exports as its base does."""

    saved: ClassVar[tuple[str, ...]]  # the attributes that a checkpoint holds

    def __init__(self, policy: Policy, context: Context) -> None:
        _refuse_if_nothing_is_overridden(type(self))
        self.has_auxiliary_loss = type(self).auxiliary_loss is not UpdateRule.auxiliary_loss
        self.head: nn.Module = nn.Identity()
        if self.has_auxiliary_loss:
            if policy.feature_width is None:
                raise UsageError(
                    f"{type(self).__name__}.auxiliary_loss needs one row of features for each step, which graph "
                    "networks and modular critics don't have. Use another network, or leave that method out."
                )
            self.head = self.make_head(policy.feature_width, context.spaces).to(policy.device).eval()

    def make_head(self, features: int, spaces: Spaces) -> nn.Module:
        """A network on so many features. It becomes `self.head`, and is trained and saved with the rest."""
        return nn.Identity()

    def auxiliary_loss(self, features: Tensor, batch: Batch) -> Tensor:
        """A number to add to the loss. `features` [batch, width] is the last hidden layer on `batch.observation`."""
        raise NotImplementedError

    def with_auxiliary_loss(self, loss: Tensor, features: Tensor, batch: Batch) -> tuple[Tensor, Tensors]:
        auxiliary = self.auxiliary_loss(features, batch)
        return loss + auxiliary, {"loss/auxiliary": auxiliary.detach()}

    def state_dict(self) -> dict[str, Any]:
        return states(self, *self.saved) | (states(self, "head") if self.has_auxiliary_loss else {})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        load_states(self, state)


def one_per_sample(next_value: Tensor, batch_size: int) -> Tensor:
    """Another shape would be broadcast into wrong targets."""
    if next_value.shape != (batch_size,):
        raise UsageError(f"next_value returned the shape {list(next_value.shape)}. It should be [batch].")
    return next_value


def _refuse_if_nothing_is_overridden(variant: type) -> None:
    """With a misspelt method, or one of another base's, the variant's results would be the baseline's."""
    base = next(each for each in variant.__mro__ if each.__module__.startswith("rlrun.algos."))
    own_classes = [each for each in variant.__mro__ if each not in base.__mro__]
    methods = [name for each in own_classes for name, member in vars(each).items() if inspect.isroutine(member)]
    has_effect = any(hasattr(base, name) for name in methods if name != "make_head")
    if not has_effect and (unused := [name for name in methods if not name.startswith("_")]):
        raise UsageError(
            f"{variant.__name__} would train just as {base.__name__} does, as nothing calls its {', '.join(unused)}.\n"
            f"Override one of: {', '.join(name for name in OVERRIDABLE if hasattr(base, name))}."
        )
