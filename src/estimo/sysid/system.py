"""A model's polynomials, and what follows from them alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from math import ceil, log

import numpy as np

from estimo.inputs import Array
from estimo.kernels.recursions import innovate, is_stable, on_circle
from estimo.lazy import cached
from estimo.lstsq.columns import spans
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

    @cached
    def denominators(self) -> list[Array]:
        """Each input's F, without the zeros that pad it."""
        return [np.trim_zeros(row, "b") for row in self.F]

    @cached
    def distinct_denominators(self) -> list[Array]:
        return list({tuple(f): f for f in self.denominators}.values())

    def zeros(self) -> list[list[Array]]:
        """The roots of B, by output and input."""
        return [[np.roots(np.trim_zeros(part)) for part in row] for row in self.B]

    def noise_path(self) -> "System":
        """The system from e to y."""
        unit = np.eye(self.outputs)[:, :, None]
        return System(self.A, unit * self.C, ONE, ONE, np.tile(self.D, (self.outputs, 1)), np.zeros(self.outputs))

    @cached
    def poles(self) -> Array:
        """The roots of A, or of its determinant, and those of each F."""
        size = self.outputs * (self.A.shape[2] - 1)
        companion = np.eye(size, k=-self.outputs)
        companion[: self.outputs] = -self.A[:, :, 1:].transpose(0, 2, 1).reshape(self.outputs, size)[:size]
        return np.concatenate([np.linalg.eigvals(companion), *map(np.roots, self.denominators)])

    @cached
    def radius(self) -> float:
        """That of the outermost pole."""
        return float(np.abs(self.poles).max(initial=0.0))

    @cached
    def is_stable(self) -> bool:
        if self.outputs > 1:
            return self.radius < 1
        return all(is_stable(np.array(denominator)) for denominator in (self.A[0, 0], *self.denominators))

    def settling(self, share: float, longest: int) -> int:
        """About how many samples a transient takes to fall to this share."""
        radius, lead = self.radius, self.A.shape[2] + self.B.shape[2] + self.F.shape[1]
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

    def output(self, u: Array) -> Array:
        """B/(A F) u from rest."""
        if self.B.shape[:2] == (1, 1) and self.F.size == 1:
            return filtered(self.B[0, 0], self.A[0, 0], u[:, 0])[:, None]
        return self.respond(self.drive(u))

    @cached
    def left_side(self) -> Array:
        """D A, with the powers along the first axis."""
        return np.ascontiguousarray(np.apply_along_axis(np.convolve, 2, self.A, self.D).transpose(2, 0, 1))

    def steady_drive(self, u: Array) -> Array:
        """What a constant input and the offset put on the right side."""
        return self.B.sum(axis=2) / self.F.sum(axis=1) @ u + self.offset

    def steady_output(self, u: Array) -> Array:
        return np.linalg.solve(self.A.sum(axis=2), self.steady_drive(u))

    @cached
    def resting_output(self) -> Array:
        return self.steady_output(np.zeros(self.inputs))

    def impulse_response(self, samples: int, held: bool = False) -> Array:
        """By sample, output and input. A pulse that is `held` is a step."""
        responses = np.empty((samples, self.outputs, self.inputs))
        for i in range(self.inputs):
            pulse = np.zeros((samples, self.inputs))
            pulse[: samples if held else 1, i] = 1.0
            responses[:, :, i] = self.output(pulse)
        return responses

    def frequency_response(self, cycles: Array) -> Array:
        """By frequency in cycles a sample, output and input."""
        tangents = np.tan(np.pi * cycles)
        B = _values(self.B, tangents)
        if self.F.shape[1] > 1:
            B /= _values(self.F, tangents)[:, None]
        return _solved(_values(self.A, tangents), B)

    def frequency_errors(self, cycles: Array, changes: Sequence["System"]) -> Array:
        """The standard errors along the response and across it, if each of the `changes` is an independent error."""
        response = self.frequency_response(cycles)
        size, turn = np.abs(response).max(axis=0) + np.finfo(float).tiny, np.exp(-1j * np.angle(response))
        stacks = [np.array([getattr(system, name) for system in (self, *changes)]) for name in "ABF"]
        longest, errors = max(stack.shape[-1] for stack in stacks), np.empty((2, *response.shape))
        for start, stop in spans(0, len(cycles), longest + len(changes) * self.B[..., 0].size):
            powers, H = np.vander(np.exp(-2j * np.pi * cycles[start:stop]), longest, True).T, response[start:stop]
            A, B, F = (np.moveaxis(np.tensordot(stack, powers[: stack.shape[-1]], 1), -1, 1) for stack in stacks)
            F = F[:, :, None]
            pull = (B[1:] - B[0] / F[0] * F[1:]) / F[0] - np.einsum("kfij,fjl->kfil", A[1:], H)
            slopes = _solved(A[0], pull) * (turn[start:stop] / size)
            errors[:, start:stop] = np.linalg.norm([slopes.real, slopes.imag], axis=1) * size
        return errors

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


def _values(polynomials: Array, tangents: Array) -> Array:
    """At each tangent of half the angle of a sample, on a new first axis. That is quicker than a sine and a cosine."""
    values = np.empty((*polynomials.shape[:-1], len(tangents)), complex)
    on_circle(polynomials.reshape(-1, polynomials.shape[-1]).copy(), tangents, values.reshape(-1, len(tangents)))
    return values.transpose(-1, *range(values.ndim - 1))


def _solved(left: Array, right: Array) -> Array:
    return right / left if left.shape[-1] == 1 and np.count_nonzero(left) == left.size else np.linalg.solve(left, right)


def _without(polynomials: list[Array], one: Array) -> list[Array]:
    return [other for other in polynomials if not np.array_equal(other, one)]
