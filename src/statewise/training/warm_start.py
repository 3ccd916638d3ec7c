"""`init_from`: a new run that starts with a stored policy."""

from statewise.errors import UserError
from statewise.files import flatten
from statewise.networks.policy import Policy
from statewise.networks.spaces import Layout
from statewise.networks.stored import StoredPolicy, agree, answers
from statewise.spec import REMEMBERING, Spec

PERCEPTRON_KEYS = ("width", "depth", "activation", "layer_norm")
CONTINUOUS_KEYS = ("squash", "sigma.state_dependent")


def adopt(policy: Policy, source: StoredPolicy, spec: Spec, layout: Layout) -> None:
    """Make `policy` act as `source` does, or else name the setting that stands in the way."""
    if not layout.fits(source.layout):
        raise UserError(f"init_from={spec.init_from} was trained on other spaces than this env's.")
    if policy.masked != source.policy.masked:
        raise UserError(
            f"init_from={spec.init_from} was trained {'without' if policy.masked else 'with'} "
            "action masks, unlike this run. See policy.masks."
        )
    _check_settings(policy, source, spec, layout)
    state = source.policy.state_dict()
    state.pop("std_bounds", None)  # The bounds, and how sigma is learned, are this run's.
    if policy.reals:
        std = state.pop("std") if "std" in state else state.pop("log_std").exp()
        state |= {"log_std": std.log()} if policy.learns_log else {"std": std}
    policy.load_state_dict(policy.state_dict() | state)
    policy.clip_std()
    if not agree(answers(policy, layout), answers(source.policy, layout)):
        raise UserError(
            f"init_from={spec.init_from} would act differently in this run: {spec.policy.target} "
            "has random tensors outside its state_dict. Keep them with register_buffer."
        )


def _check_settings(policy: Policy, source: StoredPolicy, spec: Spec, layout: Layout) -> None:
    ours, theirs = flatten(spec.tree["policy"]), flatten(source.settings.model_dump())
    keys = ["_target_", *(key for key in ours | theirs if key.startswith("kwargs"))]
    if not spec.policy.target:
        has_layers = spec.policy.depth or spec.network in REMEMBERING or layout.has_images
        keys += [key for key in PERCEPTRON_KEYS if has_layers or key == "depth"]
        keys.append("convolutions")
    if policy.reals:
        keys += CONTINUOUS_KEYS
        if policy.bounds.is_identity != source.policy.bounds.is_identity:
            keys.append("scale_actions")
    needed = [f"policy.{key}={theirs.get(key)}" for key in keys if ours.get(key) != theirs.get(key)]
    images = [[leaf.image for leaf in x.observation] for x in (layout, source.layout)]
    kinds = policy.kind, source.policy.kind
    memories = {kind.name if kind.name in REMEMBERING else None for kind in kinds}
    if images[0] != images[1] or len(memories) > 1:
        needed.append(f"network={kinds[1].name}")
    elif policy.network.attends and kinds[0].context != kinds[1].context:
        needed.append(f"rollout.steps={kinds[1].context}")
    if policy.critic_outputs != source.policy.critic_outputs:
        needed.append(f"critic.shared={bool(source.policy.critic_outputs)}")
    if policy.normalizer.active.tolist() != source.policy.normalizer.active.tolist():
        needed.append(f"normalize.observations={source.policy.normalizer.on}")
    if needed:
        raise UserError(
            f"init_from={spec.init_from} would act differently in this run's policy. "
            f"It was trained with {' '.join(needed)}."
        )
