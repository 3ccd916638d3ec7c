"""GRPO on reversing tokens in plain PyTorch, one run. Takes and prints JSON.

Prompts are padded on the left and read in one pass, answers are written with a cache that is
changed in place and stop when all have ended, and Adam is PyTorch's fused one.
"""

import json
import sys
import time

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

SYMBOLS, LENGTH, WIDTH, HEADS, DEPTH = 4, 7, 64, 4, 2
END, STEPS, EPISODES, GROUP, MINIBATCHES = SYMBOLS, 2 * LENGTH + 1, 128, 8, 4


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.mix = nn.Linear(WIDTH, WIDTH)
        layers = nn.Linear(WIDTH, 4 * WIDTH), nn.ReLU(), nn.Linear(4 * WIDTH, WIDTH)
        self.perceptron = nn.Sequential(nn.LayerNorm(WIDTH), *layers)

    def forward(self, x: Tensor, visible: Tensor, cache: Tensor | None) -> Tensor:
        parts = self.project(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        queries, keys, values = parts
        if cache is not None:
            end = visible.shape[-1]
            cache[:, :, :, end - x.shape[1] : end] = parts[1:]
            keys, values = cache[:, :, :, :end]
        attended = scaled_dot_product_attention(queries, keys, values, visible)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.perceptron(x)


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.positions = nn.Embedding(END + 1, WIDTH), nn.Embedding(STEPS, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(DEPTH))
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, END + 1))

    def forward(self, tokens: Tensor, pads: Tensor, start: int = 0, caches: tuple = ()) -> Tensor:
        """log pi after each of `tokens`, which lie from `start` on."""
        seen = torch.arange(start + tokens.shape[1])
        own = seen[start:, None]
        visible = ((seen <= own) & (seen >= pads[:, None, None, None])) | (seen == own)
        x = self.embed(tokens) + self.positions((seen[start:] - pads[:, None]).clamp(min=0))
        for block, cache in zip(self.blocks, caches or [None] * DEPTH, strict=True):
            x = block(x, visible, cache)
        return self.head(x).log_softmax(-1)


@torch.no_grad()
def gather(model: Model) -> tuple[Tensor, ...]:
    pads = torch.randint(LENGTH, (EPISODES // GROUP,)).repeat_interleave(GROUP)
    prompts = torch.randint(SYMBOLS, (EPISODES // GROUP, LENGTH)).repeat_interleave(GROUP, 0)
    tokens = [torch.cat([prompts, torch.full((EPISODES, 1), END)], 1)]
    caches = torch.zeros(DEPTH, 2, EPISODES, HEADS, STEPS, WIDTH // HEADS).unbind()
    going, start, log_mu, alive = torch.ones(EPISODES, dtype=torch.bool), 0, [], []
    while len(alive) <= LENGTH and going.any():
        log_pi = model(tokens[-1], pads, start, caches)[:, -1]
        start += tokens[-1].shape[1]
        tokens.append(log_pi.exp().multinomial(1))
        log_mu.append(log_pi.gather(1, tokens[-1]))
        alive.append(going)
        going = going & (tokens[-1][:, 0] != END)
    answers, mask, lengths = torch.cat(tokens[1:], 1), torch.stack(alive, 1), LENGTH - pads
    places = torch.arange(answers.shape[1])
    right = torch.cat([prompts.flip(1), prompts[:, :1]], 1)[:, places]
    right = torch.where(places == lengths[:, None], END, right)
    reward = (mask & (answers == right) & (places <= lengths[:, None])).sum(1) / (lengths + 1)
    return torch.cat(tokens, 1), pads, torch.cat(log_mu, 1), mask, reward


def train(generations: int) -> dict:
    torch.manual_seed(0)
    model = Model()
    adam = torch.optim.Adam(model.parameters(), 2e-4, fused=True)
    began = time.perf_counter()
    for _ in range(generations):
        tokens, pads, log_mu, mask, reward = gather(model)
        groups = reward.view(-1, GROUP)
        lead = (groups - groups.mean(1, keepdim=True)) / (groups.std(1, keepdim=True) + 1e-4)
        for picks in torch.randperm(EPISODES).chunk(MINIBATCHES):
            log_pi = model(tokens[picks, :-1], pads[picks])[:, LENGTH:]
            log_pi = log_pi.gather(2, tokens[picks, LENGTH + 1 :, None])[..., 0]
            ratio, advantage = (log_pi - log_mu[picks]).exp(), lead.view(-1, 1)[picks]
            loss = -torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
            adam.zero_grad()
            ((loss * mask[picks]).sum(1) / mask[picks].sum(1)).mean().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            adam.step()
    rate = generations * EPISODES * STEPS / (time.perf_counter() - began)
    return {"rate": rate, "score": reward.mean().item()}


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    print(json.dumps(train(**json.loads(sys.argv[1]))))
