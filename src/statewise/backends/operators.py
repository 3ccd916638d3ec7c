"""What each PyTorch operator means for single numbers, as a line of Numba code.

Names in braces are the operator's own argument names. Every value is a float32: a truth value
is 0 or 1, and an index is a whole number.
"""

_CLAMP = "pick({self} > {max}, {max}, pick({self} < {min}, {min}, {self}))"
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_SAME_IN_NUMPY = "abs exp expm1 log log1p log2 sqrt sin cos tan sinh cosh tanh floor ceil trunc"
_LOGIC = {"and": "&", "or": "|", "xor": "^"}

ELEMENTWISE = {
    **{name: f"np.{name}({{self}})" for name in _SAME_IN_NUMPY.split()},
    **{name: f"np.arc{name[1:]}({{self}})" for name in ("asin", "acos", "atan")},
    **{name: f"truth({{self}} {sign} {{other}})" for name, sign in _COMPARISONS.items()},
    **{
        f"{kind}_{name}": f"truth(({{self}} != ZERO) {sign} ({{other}} != ZERO))"
        for kind in ("logical", "bitwise")
        for name, sign in _LOGIC.items()
    },
    "logical_not": "truth({self} == ZERO)",
    "bitwise_not": "truth({self} == ZERO)",
    "isnan": "truth({self} != {self})",
    "add": "{self} + {alpha} * {other}",
    "sub": "{self} - {alpha} * {other}",
    "rsub": "{other} - {alpha} * {self}",
    "mul": "{self} * {other}",
    "div": "{self} / {other}",
    "neg": "-{self}",
    "pow": "{self} ** {exponent}",
    "reciprocal": "ONE / {self}",
    "rsqrt": "ONE / np.sqrt({self})",
    "round": "np.rint({self})",
    "remainder": "{self} - {other} * np.floor({self} / {other})",
    "atan2": "np.arctan2({self}, {other})",
    "lerp": "{self} + {weight} * ({end} - {self})",
    "sign": "truth({self} > ZERO) - truth({self} < ZERO)",
    "sgn": "truth({self} > ZERO) - truth({self} < ZERO)",
    "maximum": "pick(({self} > {other}) | ({self} != {self}), {self}, {other})",
    "minimum": "pick(({self} < {other}) | ({self} != {self}), {self}, {other})",
    "clamp": _CLAMP,
    "clamp_min": "pick({self} < {min}, {min}, {self})",
    "clamp_max": "pick({self} > {max}, {max}, {self})",
    "where": "pick({condition} != ZERO, {self}, {other})",
    "masked_fill": "pick({mask} != ZERO, {value}, {self})",
    "copy": "{src}",
    "fill": "{value}",
    "zero": "ZERO",
    "_to_copy": "{self}",
    "relu": "pick({self} < ZERO, ZERO, {self})",
    "threshold_backward": "pick({self} <= {threshold}, ZERO, {grad_output})",
    "sigmoid": "ONE / (ONE + np.exp(-{self}))",
    "sigmoid_backward": "{grad_output} * {output} * (ONE - {output})",
    "tanh_backward": "{grad_output} * (ONE - {output} * {output})",
    "softplus": (
        "pick({self} * {beta} > {threshold}, {self}, np.log1p(np.exp({self} * {beta})) / {beta})"
    ),
    "softplus_backward": "{grad_output} / (ONE + np.exp(-{self} * {beta}))",
}

# What an argument that is left out stands for.
ABSENT = {"min": -float("inf"), "max": float("inf")}

# Arguments that change an operator's meaning in a way that its line above does not cover.
UNCOVERED = ("rounding_mode", "decimals")

# Operators that only move numbers about, filling any gaps with zero.
MOVES = {"cat", "stack", "clone", "flip", "roll", "repeat", "select_backward", "slice_backward"}

# Operators whose result depends on their arguments' shapes alone.
FACTORIES = {
    *("zeros", "ones", "full", "arange", "eye", "scalar_tensor", "linspace"),
    *("zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full"),
}

# Reductions over features, and the line that folds one more number in.
FOLDS = {
    "sum": "{self} + {other}",
    "mean": "{self} + {other}",
    "amax": ELEMENTWISE["maximum"],
    "amin": ELEMENTWISE["minimum"],
    "any": ELEMENTWISE["logical_or"],
    "all": ELEMENTWISE["logical_and"],
}
