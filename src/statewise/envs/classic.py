"""CartPole-v1, Pendulum-v1 and Acrobot-v1 as tensor environments, with Gymnasium's constants."""

import math

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from torch import Tensor

from statewise.envs.tensor import TensorEnv

Outcome = tuple[Tensor, Tensor, Tensor, Tensor]


def _wrapped(angle: Tensor) -> Tensor:
    return (angle + math.pi) % math.tau - math.pi


class CartPole(TensorEnv):
    """Without `velocities` it shows only the position and the angle, and so takes memory."""

    observation_space = Box(-np.inf, np.inf, (4,))
    action_space = Discrete(2)
    max_steps = 500
    reset_noise = 4
    gymnasium_id: str | None = "CartPole-v1"
    velocities = True

    def __init__(self, velocities: bool = True) -> None:
        if not velocities:
            self.velocities, self.gymnasium_id = False, None
            self.observation_space = Box(-np.inf, np.inf, (2,))

    def _seen(self, state: Tensor) -> Tensor:
        return state if self.velocities else state[..., ::2]

    def reset(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        state = 0.1 * noise - 0.05
        return state, self._seen(state)

    def step(self, state: Tensor, action: Tensor, noise: Tensor) -> Outcome:
        gravity, pole_mass, total_mass, half_length, dt = 9.8, 0.1, 1.1, 0.5, 0.02
        _, speed, angle, spin = state.unbind(-1)
        sin, cos, moment = angle.sin(), angle.cos(), pole_mass * half_length
        push = (20 * action[..., 0] - 10 + moment * spin * spin * sin) / total_mass
        inertia = half_length * (4 / 3 - pole_mass * cos * cos / total_mass)
        turning = (gravity * sin - cos * push) / inertia
        rates = [speed, push - moment * turning * cos / total_mass, spin, turning]
        state = state + dt * torch.stack(rates, -1)
        fallen = (state[..., 0].abs() > 2.4) | (state[..., 2].abs() > math.radians(12))
        return state, self._seen(state), torch.ones_like(angle), fallen


class Pendulum(TensorEnv):
    observation_space = Box(-np.inf, np.inf, (3,))
    action_space = Box(-2, 2, (1,))
    max_steps = 200
    reset_noise = 2
    terminates = False
    gymnasium_id = "Pendulum-v1"

    def reset(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        angle, spin = (2 * noise - 1).unbind(-1)
        return self._at(math.pi * angle, spin)

    def step(self, state: Tensor, action: Tensor, noise: Tensor) -> Outcome:
        angle, spin = state.unbind(-1)
        torque, dt = action[..., 0].clamp(-2, 2), 0.05
        cost = _wrapped(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
        spin = (spin + dt * (15 * angle.sin() + 3 * torque)).clamp(-8, 8)
        return *self._at(angle + dt * spin, spin), -cost, torch.zeros_like(cost)

    @staticmethod
    def _at(angle: Tensor, spin: Tensor) -> tuple[Tensor, Tensor]:
        return torch.stack([angle, spin], -1), torch.stack([angle.cos(), angle.sin(), spin], -1)


class Acrobot(TensorEnv):
    observation_space = Box(-np.inf, np.inf, (6,))
    action_space = Discrete(3)
    max_steps = 500
    reset_noise = 4
    gymnasium_id = "Acrobot-v1"

    def reset(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        return self._at(*(0.2 * noise - 0.1).unbind(-1))

    def step(self, state: Tensor, action: Tensor, noise: Tensor) -> Outcome:
        torque, dt = action[..., 0] - 1, 0.2
        k1 = self._rates(state, torque)
        k2 = self._rates(state + dt / 2 * k1, torque)
        k3 = self._rates(state + dt / 2 * k2, torque)
        k4 = self._rates(state + dt * k3, torque)
        a, b, spin_a, spin_b = (state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)).unbind(-1)
        spins = spin_a.clamp(-4 * math.pi, 4 * math.pi), spin_b.clamp(-9 * math.pi, 9 * math.pi)
        raised = -a.cos() - (a + b).cos() > 1
        return *self._at(_wrapped(a), _wrapped(b), *spins), raised.float() - 1, raised

    @staticmethod
    def _rates(state: Tensor, torque: Tensor) -> Tensor:
        """Two links of unit mass, length and inertia, each with its mass at its middle."""
        a, b, spin_a, spin_b = state.unbind(-1)
        inertia, coupling, swing = 3.5 + b.cos(), 1.25 + 0.5 * b.cos(), 0.5 * b.sin()
        load_b = 4.9 * (a + b).sin()
        load_a = 14.7 * a.sin() + load_b - swing * spin_b * (spin_b + 2 * spin_a)
        drive = torque + coupling / inertia * load_a - swing * spin_a * spin_a - load_b
        turn_b = drive / (1.25 - coupling * coupling / inertia)
        return torch.stack([spin_a, spin_b, -(coupling * turn_b + load_a) / inertia, turn_b], -1)

    @staticmethod
    def _at(a: Tensor, b: Tensor, spin_a: Tensor, spin_b: Tensor) -> tuple[Tensor, Tensor]:
        seen = [a.cos(), a.sin(), b.cos(), b.sin(), spin_a, spin_b]
        return torch.stack([a, b, spin_a, spin_b], -1), torch.stack(seen, -1)
