"""A model's polynomials, and what follows from them alone."""

from dataclasses import dataclass
from functools import cached_property, reduce
from math import ceil, log

import numpy as np

from estimo.inputs import Array
from estimo.kernels.recursions import innovate, is_stable
from estimo.lstsq.polynomials import ONE, filtered
from estimo.sysid.orders import Layout


@dataclass(frozen=True)
class System:
    """Powers of the delay run along the last axis. A is by output and output, B by output and input, and F by input."""

    A: Array
    B: Array
    C: Array
    D: Array
    F: Array
    offset: Array

    @classmethod
    def of(cls, layout: Layout, params: Array, leading: float = 1.0) -> "System":
        """From a row of parameters for each output. `leading` is the fixed first coefficient of the monic ones."""
        orders, outputs, inputs = layout.orders, layout.outputs, len(layout.b)
        A, F = np.zeros((outputs, outputs, orders.na + 1)), np.zeros((inputs, max(orders.nf, default=0) + 1))
        B = np.zeros((outputs, inputs, max(map(sum, zip(orders.nk, orders.nb, strict=True)), default=1)))
        F[:, 0] = leading
        for j, part in enumerate(layout.a):
            A[j, j, 0], A[:, j, 1:] = leading, params[:, part]
        for i, (nk, nb, nf) in enumerate(zip(orders.nk, orders.nb, orders.nf, strict=True)):
            B[:, i, nk : nk + nb], F[i, 1 : nf + 1] = params[:, layout.b[i]], params[0, layout.f[i]]
        C, D = (np.concatenate([[leading], params[0, part]]) for part in (layout.c, layout.d))
        return cls(A, B, C, D, F, params[:, 0].copy() if layout.offset else np.zeros(outputs))

    @property
    def outputs(self) -> int:
        return len(self.A)

    @property
    def inputs(self) -> int:
        return len(self.F)

    @cached_property
    def denominators(self) -> list[Array]:
        """Each input's F, without the zeros that pad it."""
        return [np.trim_zeros(row, "b") for row in self.F]

    @cached_property
    def distinct_denominators(self) -> list[Array]:
        return list({tuple(f): f for f in self.denominators}.values())

    def zeros(self) -> list[list[Array]]:
        """The roots of B, by output and input."""
        return [[np.roots(np.trim_zeros(part)) for part in row] for row in self.B]

    def noise_path(self) -> "System":
        """The system from e to y."""
        unit = np.eye(self.outputs)[:, :, None]
        return System(self.A, unit * self.C, ONE, ONE, np.tile(self.D, (self.outputs, 1)), np.zeros(self.outputs))

    @cached_property
    def poles(self) -> Array:
        """The roots of A, or of its determinant, and those of each F."""
        size = self.outputs * (self.A.shape[2] - 1)
        companion = np.eye(size, k=-self.outputs)
        companion[: self.outputs] = -self.A[:, :, 1:].transpose(0, 2, 1).reshape(self.outputs, size)[:size]
        return np.concatenate([np.linalg.eigvals(companion), *map(np.roots, self.denominators)])

    @cached_property
    def is_stable(self) -> bool:
        if self.outputs > 1:
            return bool(np.all(np.abs(self.poles) < 1))
        return all(is_stable(np.array(denominator)) for denominator in (self.A[0, 0], *self.denominators))

    def settling(self, share: float, longest: int) -> int:
        """About how many samples a transient takes to fall to this share."""
        radius, lead = np.abs(self.poles).max(initial=0.0), self.A.shape[2] + self.B.shape[2] + self.F.shape[1]
        return min(lead + ceil(log(share) / log(max(radius, 0.1))), longest) if radius < 1 else longest

    def drive(self, u: Array) -> Array:
        """B/F u from rest. Here and below, samples run along the first axis."""
        if self.B.shape[:2] == (1, 1):
            return filtered(self.B[0, 0], self.denominators[0], u[:, 0])[:, None]
        total = np.zeros((len(u), self.outputs))
        for output, i in np.ndindex(self.outputs, self.inputs):
            total[:, output] += filtered(self.B[output, i], self.denominators[i], u[:, i])
        return total

    def respond(self, drive: Array) -> Array:
        """The solution of A y = drive from rest."""
        if self.A.shape[2] == 1:
            return drive
        if self.outputs == 1:
            return filtered(ONE, self.A[0, 0], drive[:, 0])[:, None]
        outputs = np.full(drive.shape, np.nan)
        innovate(outputs, np.zeros(drive.shape), np.array(drive, order="C"), self.left_side, ONE, 0)
        return outputs

    @cached_property
    def left_side(self) -> Array:
        """D A, with the powers along the first axis."""
        return np.ascontiguousarray(np.apply_along_axis(np.convolve, 2, self.A, self.D).transpose(2, 0, 1))

    def steady_drive(self, u: Array) -> Array:
        """What a constant input and the offset put on the right side."""
        return self.B.sum(axis=2) / self.F.sum(axis=1) @ u + self.offset

    def impulse_response(self, samples: int) -> Array:
        """By sample, output and input."""
        pulses = np.zeros((self.inputs, samples, self.inputs))
        pulses[:, 0] = np.eye(self.inputs)
        return np.stack([self.respond(self.drive(pulse)) for pulse in pulses], axis=-1)

    def frequency_response(self, cycles: Array) -> Array:
        """By frequency in cycles a sample, output and input."""
        delay = np.exp(-2j * np.pi * cycles)
        A, B, F = (np.polynomial.polynomial.polyval(delay, part.T).T for part in (self.A, self.B, self.F))
        if self.outputs == 1 and A.all():
            return B / (F[:, None] * A)
        return np.linalg.solve(A, B / F[:, None])

    def fraction(self) -> tuple[Array, Array]:
        """A common denominator, by output and output, and the numerators over it, padded to one length."""
        distinct = self.distinct_denominators
        left = np.apply_along_axis(np.convolve, 2, self.A, reduce(np.convolve, distinct, ONE))
        rights = [
            np.apply_along_axis(np.convolve, 1, self.B[:, i], reduce(np.convolve, _without(distinct, f), ONE))
            for i, f in enumerate(self.denominators)
        ]
        length = max(part.shape[-1] for part in (left, *rights))
        left, *rights = (
            np.pad(part, [(0, 0)] * (part.ndim - 1) + [(0, length - part.shape[-1])]) for part in (left, *rights)
        )
        return left, np.stack(rights, axis=1)

    def state_space(self) -> tuple[Array, Array, Array, Array]:
        """The observer form."""
        left, right = (np.moveaxis(part, 2, 0) for part in self.fraction())
        size = self.outputs * (len(left) - 1)
        transition = np.eye(size, k=self.outputs)
        transition[:, : self.outputs] = -left[1:].reshape(size, self.outputs)[:, :size]
        return (
            transition,
            (right[1:] - left[1:] @ right[0]).reshape(size, self.inputs),
            np.eye(self.outputs, size),
            right[0],
        )


def _without(polynomials: list[Array], one: Array) -> list[Array]:
    return [other for other in polynomials if not np.array_equal(other, one)]
