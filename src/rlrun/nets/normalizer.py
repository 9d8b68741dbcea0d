"""Running means and variances."""

import torch
from torch import Tensor, nn


class Normalizer(nn.Module):
    """Standardises each element by the mean and variance of all the batches that it was updated with."""

    mean: Tensor
    variance: Tensor
    count: Tensor

    def __init__(
        self, shape: tuple[int, ...], limit: float = 10.0, variance_floor: float = 1e-8, first_variance: float = 1.0
    ) -> None:
        super().__init__()
        self.limit, self.variance_floor = limit, variance_floor
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.full(shape, first_variance))
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))

    @property
    def deviation(self) -> Tensor:
        return (self.variance + self.variance_floor).sqrt()

    def forward(self, values: Tensor) -> Tensor:
        return self._scale_in_place(values - self.mean)

    def scale(self, values: Tensor) -> Tensor:
        """Divide by the deviation, without centring."""
        return self._scale_in_place(values.clone())

    def _scale_in_place(self, values: Tensor) -> Tensor:
        return values.mul_((self.variance + self.variance_floor).rsqrt()).clamp_(-self.limit, self.limit)

    @torch.no_grad()
    def update(self, batch: Tensor) -> None:
        batch = batch.float()
        batch_mean = batch.mean(0)
        batch_variance = (batch - batch_mean).square_().mean(0)  # several times faster than var(0) on images
        self.count += len(batch)
        weight, shift = len(batch) / self.count, batch_mean - self.mean
        self.mean += weight * shift
        self.variance.copy_((1 - weight) * (self.variance + weight * shift**2) + weight * batch_variance)
