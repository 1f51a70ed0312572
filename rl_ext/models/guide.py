"""The input of an encoder that has only to compress its teacher's actions."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from rl_ext.errors import require
from rl_ext.models.parts import Decoder, Inputs, Obs, make_mlp


class Guide(nn.Module):
    """Gives what the decoder misses: the actions of a frozen copy of the teacher, less its own at a latent of zero.

    An encoder that reads the observations learns the teacher anew, and its errors add up through the last actions in
    the state. One that reads the miss corrects them at the next step, also on motion that it never saw.
    """

    def __init__(
        self,
        obs: Obs,
        groups: Sequence[str],
        decoder: Decoder,
        *,
        hidden_dims: Sequence[int],
        activation: str = "elu",
        offset: str | None = None,
    ) -> None:
        super().__init__()
        require(offset is None or offset in groups, f"The guide's offset {offset!r} must be among {list(groups)}.")
        self.size = len(decoder.scale)
        self.inputs = Inputs(obs, [name for name in groups if name != offset], normalize=False)
        self.offset = Inputs(obs, [offset], normalize=False) if offset else None
        self.mlp = make_mlp(self.inputs.size, self.size, hidden_dims, activation).requires_grad_(False)
        self._decoders = (decoder,)  # In a tuple, so that its weights are saved once, as the actor's.

    def forward(self, obs: Obs) -> Tensor:
        """Return [N, actions], in units of the decoder's scale."""
        (decoder,) = self._decoders
        with torch.no_grad():
            wanted = self.mlp(self.inputs(obs)).float()
            if self.offset is not None:
                wanted = wanted + self.offset.raw(obs)
            return (wanted - decoder.unprompted(obs)) / decoder.scale

    def copy(self, teacher: Mapping[str, Tensor]) -> None:
        """Take the weights from the state dict of an `MLPModel`."""
        renamed = {name.replace("obs_normalizer.", "inputs.normalizer."): value for name, value in teacher.items()}
        shapes = {name: value.shape for name, value in self.state_dict().items() if name.startswith("mlp.")}
        require(
            shapes == {name: value.shape for name, value in renamed.items() if name.startswith("mlp.")}
            and "inputs.normalizer._mean" in renamed,
            "A guide needs the observation groups and hidden_dims of its teacher, an MLPModel with obs_normalization.",
        )
        self.load_state_dict(renamed, strict=False)
