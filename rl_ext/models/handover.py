"""Starting one stage's actor from the weights of the stage before."""

from collections.abc import Mapping

from torch import Tensor, nn

from rl_ext.errors import require

# Each part, and the earlier actor's part that it is taken from.
_SOURCES = {
    "quantizer": "quantizer",
    "encoder": "encoder",
    "decoder": "decoder",
    "prior": "prior",
    "anchor": "prior",
    "posterior": "posterior",
    "memory": "memory",
    "distribution": "distribution",
}
_NEW_COLUMNS = {
    "trunk.0.weight": 0.0,
    "mlp.0.weight": 0.0,
    "inputs.normalizer._mean": 0.0,
    "inputs.normalizer._var": 1.0,
    "inputs.normalizer._std": 1.0,
}


def copy_parts(actor: nn.Module, state_dict: Mapping[str, Tensor], only: tuple[str, ...] = tuple(_SOURCES)) -> None:
    """Copy the parts that both have, or raise `UsageError` and copy nothing."""
    own = actor.state_dict()
    require(_kind(own) == _kind(state_dict), f"This stage starts from {_kind(own)}, but got {_kind(state_dict)}.")
    taken: dict[str, Tensor] = {}
    for name in only:
        wanted, given = _part(own, name), _part(state_dict, _SOURCES[name])
        require(
            given or not (wanted and name == "anchor"),
            "This actor keeps a frozen copy of a trained prior, but the checkpoint has none. Train a prior first.",
        )
        if wanted and given:
            if _SOURCES[name] == "prior" and _width(given) == _width(_part(state_dict, "decoder")):
                given = _with_room_for_a_goal(given, _width(wanted) - _width(given))
            _check_fit(name, wanted, given)
            taken |= {f"{name}.{key}": value for key, value in given.items()}
    frozen = {key: own[key].new_ones(()) for key in taken if key.endswith("inputs.frozen")}
    actor.load_state_dict(taken | frozen, strict=False)


def _kind(state_dict: Mapping[str, Tensor]) -> str:
    if _part(state_dict, "quantizer"):
        return "a token actor"
    return "a VAE actor" if _part(state_dict, "decoder") else "an actor with no latent"


def _part(state_dict: Mapping[str, Tensor], name: str) -> dict[str, Tensor]:
    return {key.removeprefix(f"{name}."): value for key, value in state_dict.items() if key.startswith(f"{name}.")}


def _width(part: Mapping[str, Tensor]) -> int:
    return part["inputs.normalizer._mean"].shape[1]


def _with_room_for_a_goal(prior: dict[str, Tensor], columns: int) -> dict[str, Tensor]:
    """Let a prior that reads only the state read `columns` more. They start with no weight, and are not normalised."""
    fills = {key: fill for key, fill in _NEW_COLUMNS.items() if key in prior and columns > 0}
    return prior | {key: nn.functional.pad(prior[key], (0, columns), value=fill) for key, fill in fills.items()}


def _check_fit(name: str, wanted: dict[str, Tensor], given: dict[str, Tensor]) -> None:
    for key in sorted({*wanted, *given}):
        here, there = (tuple(part[key].shape) if key in part else "absent" for part in (wanted, given))
        require(
            here == there or (there == "absent" and (".adapter." in key or ".planner." in key)),
            f"{name}.{key} is {there} in the checkpoint and {here} here. "
            f"Give the {name} the sizes and observation widths that it was trained with.",
        )
