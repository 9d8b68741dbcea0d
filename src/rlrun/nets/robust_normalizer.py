"""Running statistics that are robust to outliers and to extreme units. On ordinary data they equal `Normalizer`'s.

Nothing here branches on a value that a GPU holds, as that would mean waiting for it.
"""

import logging
import math

import numpy as np
import torch
from torch import Tensor

from rlrun.nets.normalizer import ROUNDING, Normalizer
from rlrun.nets.policy import Tensors

log = logging.getLogger(__name__)

FAR = 100  # deviations from the mean, beyond which a value is an outlier
USUAL_SHARE, MEMORY = 0.02, 8192  # If outliers make up more than this of about so many rows, the scale has grown.
SAMPLE_ROWS, SAMPLE_NUMBERS = 256, 2**18  # the most that is held for the calibration
BULK = 0.9  # of that sample, by which the rest is judged
MISFIT = 20  # the factor by which an inherited deviation may be off
RELATIVE_FLOOR = 1e-3  # of a variance
SAFE_SIZES = 1e-12, 1e7  # Beyond these, a variance is kept in a unit of its own, so that float32 can hold it.
LARGEST_IN_UNITS, LARGEST = 1e15, 1e33  # whose squares and sums stay finite


class RobustNormalizer(Normalizer):
    """Calibrates itself on a run's first rows, and from then on keeps rare outliers out of its statistics.

    Calibration chooses each element's unit, and replaces statistics that an early outlier has spoilt, or that were
    inherited from other data. An outlier still reaches the network, at the limit, so a rare flag stays visible.

    With `outliers_of`, the name of the values, it screens them. Without, they must have been screened.
    With `is_wide`, values are float64, and lose an origin of their own size before they are rounded to float32.
    """

    origin: Tensor
    unit: Tensor  # of the deviation, whose square is `variance`
    factor: Tensor
    far_share: Tensor
    outlier: Tensor  # the largest of each element
    sample: Tensor
    sampled: Tensor
    first_mean: Tensor  # as the calibration found them
    first_deviation: Tensor

    def __init__(
        self,
        shape: tuple[int, ...],
        outliers_of: str | None = None,
        guards_constants: bool = False,
        is_wide: bool = False,
        is_padded: bool = False,
        **limits: float,
    ) -> None:
        super().__init__(shape, **limits)
        self.outliers_of, self.guards_constants, self.is_wide = outliers_of, guards_constants, is_wide
        self.has_own_floor, self.has_warned = "variance_floor" in limits, False
        rows = 1 if is_padded else min(SAMPLE_ROWS, max(1, SAMPLE_NUMBERS // math.prod(shape)))
        for name in ("far_share", "first_mean", "first_deviation"):
            self.register_buffer(name, torch.zeros(shape))
        self.register_buffer("origin", torch.zeros(shape, dtype=torch.float64 if is_wide else torch.float32))
        self.register_buffer("unit", torch.ones(shape))
        self.register_buffer("sample", torch.zeros(rows, *shape))
        self.register_buffer("sampled", torch.zeros((), dtype=torch.int64))
        self.register_buffer("factor", super()._factor(), persistent=False)
        self.register_buffer("outlier", torch.zeros(shape), persistent=False)
        self.rows_sampled = 0  # the host's copy of `sampled`
        self.register_load_state_dict_pre_hook(RobustNormalizer._complete_plain_statistics)
        self.register_load_state_dict_post_hook(RobustNormalizer._after_loading)
        self.register_state_dict_pre_hook(RobustNormalizer._report_outlier)  # A save waits for a GPU anyway.

    @property
    def centre(self) -> Tensor:
        return self.origin + self.mean

    @property
    def deviation(self) -> Tensor:
        return self.unit * self._with_floor(self.variance).sqrt()

    @property
    def root_mean_square(self) -> Tensor:
        return self.unit * self._with_floor((self.mean / self.unit).square() + self.variance).sqrt()

    def forward(self, values: Tensor) -> Tensor:
        return super().forward(values - self.origin if self.is_wide else values)

    def look_again(self) -> None:
        """For a new run that starts from these statistics."""
        self.sampled.zero_()
        self.rows_sampled = 0

    @torch.no_grad()
    def update(self, batch: Tensor, is_real: Tensor | None = None) -> None:
        if self.gather:
            batch, is_real = self._of_all_ranks(batch, is_real)
        if self.is_wide:
            if not self.rows_sampled:
                self._move_origin(batch.median(0).values)
            batch = batch - self.origin
        batch = batch.float().clamp(-LARGEST, LARGEST)
        if self.rows_sampled < len(self.sample):
            self._collect(batch, is_real)
        else:
            self._merge(*self._moments(self._screened(batch, is_real), is_real))
        self._refresh()

    def _screened(self, batch: Tensor, is_real: Tensor | None) -> Tensor:
        """A rare outlier counts as one deviation. Frequent ones count as `FAR`, so the deviation soon catches up."""
        reach = LARGEST_IN_UNITS * self.unit
        if self.outliers_of:
            distance = (batch - self.mean).abs_().mul_(self.factor)
            if is_real is not None:
                distance.masked_fill_(~is_real[:, None], 0)
            weight = -math.expm1(-len(batch) / MEMORY)
            if batch.is_cpu and distance.max() <= FAR:
                self.far_share *= 1 - weight
                return batch
            is_far, rows = distance > FAR, len(batch) if is_real is None else is_real.sum().clamp(min=1)
            self.far_share.lerp_(is_far.sum(0) / rows, weight)
            self._note_outliers(batch, is_far)
            counted = torch.where(self.far_share > USUAL_SHARE, FAR, 1) / self.factor
            reach = torch.where(is_far, counted.minimum(reach), reach)
        return batch.clamp(self.mean - reach, self.mean + reach)

    def _collect(self, batch: Tensor, is_real: Tensor | None) -> None:
        """Inherited statistics stay as they are until the calibration."""
        is_fresh, rows = self.count <= self.rows_sampled, torch.cat([self.sample[: self.rows_sampled], batch])
        count, mean, variance = self._moments(batch.clamp(-LARGEST_IN_UNITS, LARGEST_IN_UNITS), is_real)
        self._merge(count * is_fresh, torch.where(is_fresh, mean, self.mean), torch.where(is_fresh, variance, 0))
        self.rows_sampled = len(rows)
        self.sampled.fill_(len(rows))
        if len(rows) < len(self.sample):
            self.sample[: len(rows)] = rows
        else:
            self.sample.zero_()
            self._calibrate(rows, is_real, is_fresh)

    def _calibrate(self, rows: Tensor, is_real: Tensor | None, is_fresh: Tensor) -> None:
        is_kept = torch.ones_like(rows, dtype=torch.bool) if is_real is None else is_real[:, None].expand_as(rows)
        total = self.count.new_full((), len(rows)) if is_real is None else is_real.sum()
        median = _quantile(rows, 0.5, is_kept, total)
        distance = (rows - median).abs()
        spread = _quantile(distance, BULK, is_kept, total) if self.outliers_of else torch.zeros_like(median)
        spread = torch.where(spread > 0, spread, torch.inf).maximum(ROUNDING * median.abs())
        is_far = is_kept & (distance > FAR * spread.clamp(min=self.variance_floor**0.5 if self.has_own_floor else 0))
        self._note_outliers(rows, is_far)
        is_kept = is_kept & ~is_far

        size = (distance * is_kept).amax(0)
        size = torch.where(size > 0, size, median.abs())
        unit = torch.where((size > 0) & (size != size.clamp(*SAFE_SIZES)), size, 1)
        scaled, count = torch.where(is_kept, rows - median, 0) / unit, is_kept.sum(0).clamp(min=1)
        shift = scaled.sum(0) / count
        variance = ((scaled - shift) * is_kept).square().sum(0) / count
        mean, deviation = median + shift * unit, variance.sqrt() * unit

        # A run's first steps may differ from its later ones, so the earlier run's first steps must not fit either.
        present = self.variance.sqrt() * self.unit
        misfits = (deviation > 0) & (present > 0) & self._misfit(mean, deviation, self.mean, present)
        misfits &= self._misfit(mean, deviation, self.first_mean, self.first_deviation)
        is_replaced = torch.where(is_fresh, is_far.any(0) | (unit != 1), misfits)
        for buffer, found in ((self.mean, mean), (self.variance, variance), (self.unit, unit)):
            buffer.copy_(torch.where(is_replaced, found, buffer))
        self.count.copy_(torch.where(is_replaced.any(), total, self.count))
        self.first_mean.copy_(mean)
        self.first_deviation.copy_(deviation)

    def _misfit(self, mean: Tensor, deviation: Tensor, other_mean: Tensor, other_deviation: Tensor) -> Tensor:
        if self.has_own_floor:
            deviation, other_deviation = (each + self.variance_floor**0.5 for each in (deviation, other_deviation))
        is_saturated = (mean - other_mean).abs() > self.limit * other_deviation
        return is_saturated | (deviation > MISFIT * other_deviation) | (other_deviation > MISFIT * deviation)

    def _in_units(self, differences: Tensor) -> Tensor:
        return differences / self.unit

    def _with_floor(self, variance: Tensor) -> Tensor:
        """The floor shrinks with a small variance, unless that is only a constant's rounding."""
        if self.has_own_floor:
            return variance + self.variance_floor / self.unit / self.unit
        floor = (RELATIVE_FLOOR * variance).clamp(max=self.variance_floor)
        return variance + torch.where(self._is_constant(variance), self.variance_floor, floor)

    def _is_constant(self, variance: Tensor) -> Tensor:
        return variance <= (ROUNDING * self.mean / self.unit).square()

    def _factor(self) -> Tensor:
        return self.factor

    def _refresh(self) -> None:
        factor = self._with_floor(self.variance).rsqrt() / self.unit
        if self.guards_constants:
            by_size = self.centre.float().abs().clamp(min=1).reciprocal()
            factor = torch.where(self._is_constant(self.variance), by_size, factor)
        self.factor.copy_(factor.clamp(max=LARGEST))

    def _move_origin(self, origin: Tensor) -> None:
        for mean in (self.mean, self.first_mean):
            mean += torch.where(self.count > 0, self.origin - origin, 0)
        self.origin.copy_(origin)

    def _of_all_ranks(self, batch: Tensor, is_real: Tensor | None) -> tuple[Tensor, Tensor | None]:
        assert self.gather
        if is_real is None:
            return self.gather(batch), None
        lacking = int(self.gather(self.count.new_full((1,), len(batch))).max()) - len(batch)
        batch, flags = (torch.cat([each, each.new_zeros(lacking, *each.shape[1:])]) for each in (batch, is_real.byte()))
        return self.gather(batch), self.gather(flags).bool()

    def _note_outliers(self, batch: Tensor, is_far: Tensor) -> None:
        values = torch.cat([self.outlier[None], (batch + self.origin).float() * is_far])
        self.outlier.copy_(values.gather(0, values.abs().argmax(0, keepdim=True))[0])

    def _report_outlier(self, *_: object) -> None:
        if self.has_warned or not self.outliers_of or not self.outlier.any():
            return
        self.has_warned, values = True, self.outlier.numpy(force=True)
        element = np.unravel_index(np.abs(values).argmax(), values.shape)
        log.warning(
            "the env's %s%s was %.3g, an outlier. The policy sees such values clipped, and the normaliser leaves "
            "them out for as long as they are rare.",
            *(self.outliers_of, list(map(int, element)) or "", values[element]),
        )

    def _complete_plain_statistics(self, weights: Tensors, prefix: str, *_: object) -> None:
        """So that a run can start from one that had a `Normalizer`."""
        if f"{prefix}mean" in weights and f"{prefix}unit" not in weights:
            first = {"first_mean": weights[f"{prefix}mean"], "first_deviation": weights[f"{prefix}variance"].sqrt()}
            own = {name: getattr(self, name) for name in ("origin", "far_share", "unit", "sample", "sampled")}
            weights.update({prefix + name: each for name, each in (own | first).items()})

    def _after_loading(self, *_: object) -> None:
        self.rows_sampled = int(self.sampled)
        if not self.is_wide:
            self._move_origin(torch.zeros_like(self.origin))
        self._refresh()


def _quantile(values: Tensor, share: float, is_real: Tensor, count: Tensor) -> Tensor:
    """Of each element, over the `count` rows that are real."""
    ordered = values.masked_fill(~is_real, LARGEST).sort(0).values
    return ordered.index_select(0, (share * count).long()[None])[0]
