"""The paper's Algorithm 1 in plain PyTorch, one run at a time. Takes and prints JSON.

Rollouts are batched, no distribution objects are made, and Adam is PyTorch's fused one.
"""

import json
import sys
import time

import torch
from torch import Tensor, nn

STEPS, NEW, OLD, KEPT, GAMMA = 200, 64, 128, 5000, 0.99


def network(width: int) -> nn.Module:
    layers = [nn.Linear(2, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(width, 1), nn.Flatten(0))


def log_density(action: Tensor, mean: Tensor, sigma: Tensor) -> Tensor:
    return -0.5 * ((action - mean) / sigma).square() - sigma.log()


@torch.no_grad()
def drive(policy: nn.Module, sigma: Tensor, starts: Tensor, noise: float) -> Tensor:
    """[episodes, steps + 1, (x, v, action, log mu)]"""
    (x, v), rows = starts.T, []
    for _ in range(STEPS + 1):
        mean = policy(torch.stack([x, v], 1)).sin()
        action = mean + noise * sigma * torch.randn_like(mean)
        rows.append(torch.stack([x, v, action, log_density(action, mean, sigma)], 1))
        x, v = x + 0.01 * v, v + 0.1 * action.clamp(-1, 1)
    return torch.stack(rows, 1)


def retrace(deltas: list[float], weights: list[float]) -> tuple[Tensor, Tensor]:
    advantages, later = [], 0.0
    for delta, weight in zip(reversed(deltas), reversed(weights), strict=True):
        advantages.append(delta + GAMMA * later)
        later = weight * advantages[-1]
    advantage = torch.tensor(advantages[::-1])
    return advantage, advantage * torch.tensor(weights)


def train(width: int, generations: int, seed: int, margin: float = 0.5, lr: float = 1e-3) -> dict:
    torch.manual_seed(seed)
    policy, critic, sigma = network(width), network(128), nn.Parameter(torch.tensor(0.5))
    adam = torch.optim.Adam([sigma, *policy.parameters(), *critic.parameters()], lr, fused=True)
    replay = drive(policy, sigma, 4 * torch.rand(KEPT, 2) - 2, 1)
    began = time.perf_counter()
    for generation in range(generations):
        fresh = drive(policy, sigma, 4 * torch.rand(NEW, 2) - 2, 1)
        batch = torch.cat([fresh, replay[torch.randperm(KEPT)[:OLD]]])
        for episode in batch[torch.randperm(NEW + OLD)]:
            values, mean = critic(episode[:, :2]), policy(episode[:-1, :2]).sin()
            log_ratio = log_density(episode[:-1, 2], mean, sigma) - episode[:-1, 3]
            with torch.no_grad():
                q = (1 - episode[1:, 0].abs() + GAMMA * values[1:]).clamp(max=1 / (1 - GAMMA))
                weights = log_ratio.clamp(max=0).exp()
                advantage, correction = retrace((q - values[:-1]).tolist(), weights.tolist())
                target = values[:-1] + correction
            loss = (margin - advantage.sign() * log_ratio).relu() + (target - values[:-1]).square()
            adam.zero_grad()
            loss.mean().backward()
            adam.step()
            sigma.data.clamp_(0.1, 0.5)
        replay[(generation * NEW + torch.arange(NEW)) % KEPT] = fresh
    rate = generations * NEW * STEPS / (time.perf_counter() - began)
    axis = torch.linspace(-1.875, 1.875, 16)
    paths = drive(policy, sigma, torch.cartesian_prod(axis, axis), 0)
    return {"rate": rate, "score": STEPS - paths[:, 1:, 0].abs().sum(1).mean().item()}


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    runs = json.loads(sys.argv[1])
    print(json.dumps([train(**x) for x in runs] if isinstance(runs, list) else train(**runs)))
