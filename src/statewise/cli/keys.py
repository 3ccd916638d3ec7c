"""What `--help` says about each group and key."""

from statewise.config.sources import GROUPS, bundled, options

KEYS = {
    "seed": "one run is one seed; many are -m 'seed=range(16)'",
    "total_steps, generations": "the budget; a larger one extends a run",
    "output_dir": "default: a new folder in outputs/; the same one continues",
    "init_from": "a run's folder: start from its policy",
    "tuned": "false leaves out the presets that were tuned for one loss",
    "loss.margin": "for the hinges, ppo, dual_clip and spo",
    "loss.ceiling; loss.target_kl": "for dual_clip; for kl_penalty",
    "loss.classifier, .advantage_as, .skip": "the form of a hinge",
    "loss.polyak": "how far a target network moves: dpg, sac, td3 and dqn",
    "loss.policy_lr_scale": "for dpg",
    "loss.temperature, .learn_temperature": "for sac, with loss.target_entropy",
    "loss.policy_delay, .target_noise": "for td3, with loss.target_noise_clip",
    "loss.first_epsilon, .last_epsilon": "for dqn and pqn, with loss.exploration",
    "loss.double, .target_every; loss.lambda": "for dqn; for pqn",
    "loss.low, .high": "the clip of grpo, dr_grpo, dapo, gspo and rloo",
    "loss.cap; loss.tau_positive, .tau_negative": "for cispo; for sapo",
    "loss.state.*": "the first values of a loss's own state",
    "env.id, .kwargs.*, .wrappers": "for env=gym and other Gymnasium environments",
    "env.vector": "gymnasium|envpool: set by env=vector and env=envpool",
    "env.kwargs.task, .reward, .symbols, .length": "for env=tokens",
    "env.file": "for env=tabular and env=lqr",
    "env.score_range": "[poor, good]: normalises scores over environments",
    "env.cost.offset, .optimum": "also report a cost, which is the offset minus the return",
    "gamma, criterion, state_weighting": "discounted|total|average; uniform|discounted",
    "advantage.lambda, .cap, .rho_bar, .c_bar, .n": "the estimator's settings",
    "advantage.from_q": "for q_retrace: labels from Q, or from its target",
    "entropy.bonus, .temperature": "in the loss; in the reward",
    "rollout.envs, .steps": "the new trajectories of a generation",
    "rollout.group_size": "for recipe=groups: episodes that share a start",
    "advantage.scale": "for group: deviation|none|leave_one_out",
    "update.average, .reference_kl": "for groups: steps|episodes|longest; KL to the first policy",
    "replay.size, .sample, .prefill": "trajectories kept, and replayed each generation",
    "replay.transitions": "set by recipe=off_policy: then sample is a minibatch",
    "replay.warmup, .n_step": "random steps before learning; steps in a return",
    "update.sequence_steps": "how far back gradients reach through memory",
    "update.epochs, .minibatches, .recompute": "how a generation's data is reused",
    "update.advantages, .target_kl": "raw|scaled|standardized; the KL stop",
    "policy.width, .depth, .activation, .init": "relu|tanh|gelu|silu|elu; uniform|orthogonal",
    "policy.layer_norm": "LayerNorm in each hidden layer",
    "policy.convolutions": "for images: [[filters, kernel, stride], ...]",
    "policy.masks": "false ignores the environment's action masks",
    "policy._target_, .kwargs.*": "your own nn.Module in place of the perceptron",
    "policy.squash, .sigma.init, .min, .max, .log": "for continuous actions",
    "policy.sigma.state_dependent": "the network gives sigma as well as the mean",
    "policy.scale_actions": "act in units in which the bounds are -1 and 1",
    "critic.width, .depth, .activation, .init": "as for the policy",
    "critic.layer_norm, ._target_, .kwargs.*": "as for the policy",
    "critic.shared": "the critic is further outputs of the policy's network",
    "critic.weight, .gain_rate": "of the value loss; of the average reward",
    "optimizer.lr, .eps, .max_grad_norm": "Adam",
    "optimizer.weight_decay": "above 0, AdamW",
    "optimizer._target_, .kwargs.*": "any torch.optim class in place of Adam",
    "schedule.lr, .margin": "the final value as a share of the first",
    "normalize.observations, .rewards, .epsilon": "by running statistics",
    "eval.every, .episodes, .max_steps, .seed": "greedy evaluation",
    "eval.sample": "evaluate by sampling, not greedily",
    "eval.labels": "also log the share of right labels",
    "+callbacks.NAME": "a Lightning callback: {_target_: CLASS, ARGUMENT: VALUE}",
    "wandb.mode, .project, .entity": "offline|online|disabled",
    "device, backend, workers": "cpu|cuda; auto|torch; populations at once",
    "checkpoint.seconds": "default: as often as 2% of the time allows",
    "study.searches": "independent tunings of each variant",
    "study.measure, .equivalent_within": "final|auc|a column; the gap that does not matter",
    "study.trials, .tune_seeds, .confirm_seeds": "for -m with interval(...)",
}


def overview() -> str:
    lines = ["groups:"]
    for group in GROUPS:
        name = "+experiment=" if group == "experiment" else f"{group}="
        lines.append(f"  {name:13}{' '.join(options(group, [bundled('conf')]))}")
    lines += ["", "keys (--cfg prints their values):"]
    lines += [f"  {keys:46}{meaning}" for keys, meaning in KEYS.items()]
    return "\n".join(lines)
