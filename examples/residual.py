"""A network of your own: rlrun --config-dir examples algo=ppo_residual env=CartPole-v1"""

from torch import Tensor, nn

from rlrun.nets.settings import NetSettings


class ResidualEncoder(nn.Module):
    def __init__(self, shapes: dict[str, tuple[int, ...]], net: NetSettings, width: int, blocks: int) -> None:
        super().__init__()
        self.features = width  # rlrun puts the policy and value heads on this many
        self.stem = nn.Linear(shapes["vector"][0], width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.Tanh()) for _ in range(blocks)
        )

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        features = self.stem(inputs["vector"])
        for block in self.blocks:
            features = features + block(features)
        return features
