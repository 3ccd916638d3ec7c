"""The defaults that conf/ cannot express, and those that runs of format 1 began with."""

from typing import Any

import gymnasium

from statewise.stored import flat_network, has_unit_actions, is_plain

# Hydra lets an environment's file choose only the groups before it, and the loss comes later.
LOSS_OF_ENV = {"rocket_car": "hinge"}
DEFAULT_ENV = "rocket_car"
NETWORK_OF_ENV = {"tokens": "transformer"}
RECIPE_OF_ADVANTAGE = {"group": "groups"}

# The time limits of the bundled tensor environments, which cannot be read without PyTorch.
TIME_LIMITS = {"cartpole": 500, "cartpole_positions": 500, "acrobot": 500}
USUAL_TIME_LIMIT = 200

FORMAT_1_LOSS = "hinge"
FORMAT_1_STEPS = {
    ("lqr", "dpg", "replay"): 30_000,
    ("pendulum", "dpg", "replay"): 40_000,
    ("pendulum", "reinforce", "on_policy"): 1_000_000,
    ("rocket_car", "dpg", "replay"): 150_000,
}


def longest_episode(env: dict[str, Any]) -> Any:
    """The default `rollout.steps` of groups. The pre-flight checks refuse one that is too short."""
    options = env["kwargs"] if isinstance(env["kwargs"], dict) else {}
    if env.get("vector") == "tokens" and type(options.get("length")) is int:
        return max(2 * options["length"] + 1, 1)
    registered = gymnasium.registry.get(str(env.get("id")).rpartition(":")[2])
    limits = options.get("max_episode_steps"), getattr(registered, "max_episode_steps", None)
    if str(env.get("_target_")).startswith("statewise.exact."):
        limits = options.get("horizon"), None
    known = (x for x in limits if type(x) is int and x > 0)
    return next(known, TIME_LIMITS.get(env["name"], USUAL_TIME_LIMIT))


def format_1_defaults(config: dict[str, Any]) -> dict[str, Any]:
    """The keys whose defaults have changed since, with the values that this run would have had."""
    budget = "generations" if config["generations"] else "total_steps"
    steps = FORMAT_1_STEPS.get((config["env"]["name"], config["loss"]["name"], config["recipe"]))
    return {
        **({"total_steps": steps} if steps else {budget: config[budget]}),
        "normalize.epsilon": 1e-8,
        "policy.scale_actions": has_unit_actions(config),
        "network": flat_network(config),
        "policy.masks": is_plain(config),
    }
