"""One of Rejax's algorithms, with its seeds in one compiled function. Takes and prints JSON."""

import json
import sys
import time
from pathlib import Path

import jax
import rejax

settings = json.loads(sys.argv[1])
jax.config.update("jax_compilation_cache_dir", str(Path(sys.prefix, "jax_cache")))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

algorithm = getattr(rejax, settings["algorithm"]).create(
    **settings["options"],
    total_timesteps=settings["total"],
    eval_freq=settings["total"],
    skip_initial_evaluation=True,
)
if settings["steady"]:  # The final evaluation is no part of the steady rate.
    algorithm = algorithm.replace(eval_callback=lambda *_: (0.0, float("nan")))
keys = jax.random.split(jax.random.PRNGKey(settings.get("first", 0)), settings["seeds"])


def train(key: jax.Array) -> tuple:
    state, (_, returns) = algorithm.train(key)
    return (state.actor_ts if hasattr(state, "actor_ts") else state.q_ts).params, returns


every_seed = jax.vmap(train) if settings["batching"] == "vmap" else lambda x: jax.lax.map(train, x)
compiled = jax.jit(every_seed).lower(keys).compile()
began = time.perf_counter()
_, returns = jax.block_until_ready(compiled(keys))
rate = settings["seeds"] * settings["total"] / (time.perf_counter() - began)
print(json.dumps({"rate": rate, "score": float(returns.mean())}))
