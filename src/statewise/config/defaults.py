"""The defaults that conf/ cannot express, and those that runs of format 1 began with."""

from typing import Any

from statewise.stored import flat_network, has_unit_actions, is_plain

# Hydra lets an environment's file choose only the groups before it, and the loss comes later.
LOSS_OF_ENV = {"rocket_car": "hinge"}
DEFAULT_ENV = "rocket_car"

FORMAT_1_LOSS = "hinge"
FORMAT_1_STEPS = {
    ("lqr", "dpg", "replay"): 30_000,
    ("pendulum", "dpg", "replay"): 40_000,
    ("pendulum", "reinforce", "on_policy"): 1_000_000,
    ("rocket_car", "dpg", "replay"): 150_000,
}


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
