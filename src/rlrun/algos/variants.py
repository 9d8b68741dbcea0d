"""What lets a subclass of PPO, A2C, DQN, TD3 or SAC add a loss of its own, and have it saved."""

from typing import Any, ClassVar

from torch import Tensor, nn

from rlrun.algos.contract import Context, load_states, states
from rlrun.envs.spaces import Spaces
from rlrun.errors import UsageError
from rlrun.experience.replay import Batch
from rlrun.nets.policy import Policy, Tensors


class UpdateRule:
    """The base of those five. `head` is no part of the policy, so a variant acts and exports as its base does."""

    saved: ClassVar[tuple[str, ...]]  # the attributes that a checkpoint holds

    def __init__(self, policy: Policy, context: Context) -> None:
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
