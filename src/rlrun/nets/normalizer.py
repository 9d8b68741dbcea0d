"""Running means and variances."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

ROUNDING = 3e-7  # The deviation of a constant, relative to it, can come to this in float32.


class Normalizer(nn.Module):
    """Standardises each element by the mean and variance of all the batches that it was updated with."""

    mean: Tensor
    variance: Tensor
    count: Tensor
    gather: Callable[[Tensor], Tensor] | None = None  # joins the values of ranks that see different batches

    def __init__(
        self, shape: tuple[int, ...], limit: float = 10.0, variance_floor: float = 1e-8, first_variance: float = 1.0
    ) -> None:
        super().__init__()
        self.limit, self.variance_floor = limit, variance_floor
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.full(shape, first_variance))
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))

    @property
    def centre(self) -> Tensor:
        return self.mean

    @property
    def deviation(self) -> Tensor:
        return (self.variance + self.variance_floor).sqrt()

    @property
    def root_mean_square(self) -> Tensor:
        return (self.mean.square() + self.variance + self.variance_floor).sqrt()

    def forward(self, values: Tensor) -> Tensor:
        # One copy, changed in place: a batch of images is larger than the caches.
        return self._scale_in_place(values.to(torch.float32, copy=True).sub_(self.mean))

    def scale(self, values: Tensor) -> Tensor:
        """Divide by the deviation, without centring."""
        return self._scale_in_place(values.clone())

    def _scale_in_place(self, values: Tensor) -> Tensor:
        return values.mul_(self._factor()).clamp_(-self.limit, self.limit)

    def _factor(self) -> Tensor:
        return (self.variance + self.variance_floor).rsqrt()

    @torch.no_grad()
    def update(self, batch: Tensor, is_real: Tensor | None = None) -> None:
        """`is_real` [batch] leaves out rows of padding."""
        moments = self._moments(batch.to(torch.float32, copy=True), is_real)
        if self.gather is None:
            self._merge(*moments)
        else:
            for of_one_rank in zip(*(self.gather(each[None]) for each in moments), strict=True):
                self._merge(*of_one_rank)

    def _moments(self, batch: Tensor, is_real: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """The count, the mean and the variance. It overwrites `batch`, which is several times faster on images."""
        if is_real is None:
            mean = batch.mean(0)
            return self.count.new_full((), len(batch)), mean, self._in_units(batch.sub_(mean)).square_().mean(0)
        count = is_real.sum()
        share = is_real / count.clamp(min=1)
        mean = share @ batch
        return count, mean, share @ self._in_units(batch.sub_(mean)).square_()

    def _in_units(self, differences: Tensor) -> Tensor:
        return differences

    def _merge(self, count: Tensor, mean: Tensor, variance: Tensor) -> None:
        self.count += count
        weight, shift = count / self.count.clamp(min=1), mean - self.mean
        self.mean += weight * shift
        self.variance.copy_((1 - weight) * (self.variance + weight * self._in_units(shift) ** 2) + weight * variance)


class GuardedNormalizer(Normalizer):
    """An element that has never varied is divided by its own size, or by 1 if that is more.

    Divided by its deviation, the least change would reach the limit, in an input that the network never learned about.
    """

    factor: Tensor  # kept up to date, as acting would otherwise spend more on it than on the first layer

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__(shape)
        self.register_buffer("factor", super()._factor(), persistent=False)
        self.register_load_state_dict_post_hook(GuardedNormalizer._refresh)

    def _factor(self) -> Tensor:
        return self.factor

    def _merge(self, count: Tensor, mean: Tensor, variance: Tensor) -> None:
        super()._merge(count, mean, variance)
        self._refresh()

    def _refresh(self, *_: object) -> None:
        is_constant = self.variance <= (ROUNDING * self.mean).square()
        self.factor.copy_(torch.where(is_constant, self.mean.abs().clamp(min=1).reciprocal(), super()._factor()))
