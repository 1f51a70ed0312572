"""The critic's view of stored steps: the value of the state that each starts in, and of the state that it leads to."""

import torch
from rsl_rl.models import MLPModel
from tensordict import TensorDict
from torch import Tensor

from rl_ext.algorithms.buffer import RolloutBuffer, Tensors, gather


def state_values(
    critic: MLPModel, buffer: RolloutBuffer, columns: Tensor, groups: list[str], chunk: int, on_host: bool
) -> tuple[Tensor, Tensor]:
    """Return values and next values, both [T, n].

    Args:
        critic: The model to ask.
        buffer: Holds the steps.
        columns: The n columns to value.
        groups: The observation groups that the critic reads.
        chunk: The most steps to put through the critic at once, which bounds its memory.
        on_host: Whether picking rows by a mask is free. On a GPU it would wait for the device.
    """
    steps = buffer.num_transitions_per_env
    if critic.is_recurrent:
        parts = [_recurrent(critic, buffer, part, groups) for part in columns.split(max(1, chunk // steps))]
        values, next_values = (torch.cat(part, dim=1) for part in zip(*parts, strict=True))
    else:
        values, next_values = _feed_forward(critic, buffer, columns, groups, chunk, on_host)
    # The next stored observation belongs to a new episode. Without a final one, do as stock PPO does.
    unseen = buffer.fields["time_outs"][:, columns] & ~buffer.fields["has_final_obs"][:, columns]
    next_values = torch.where(unseen, values, next_values)
    # No step starts where a clip has ended, so the critic's value there is a guess, which feeds on itself and diverges.
    return values, torch.where(buffer.fields["exhausted"][:, columns], values.nanmean(), next_values)


def _feed_forward(
    critic: MLPModel, buffer: RolloutBuffer, columns: Tensor, groups: list[str], chunk: int, on_host: bool
) -> tuple[Tensor, Tensor]:
    def run(store: Tensors, rows: Tensor) -> Tensor:
        store = {name: store[name] for name in groups}
        parts = [critic(TensorDict(gather(store, part), batch_size=part.shape)) for part in rows.split(chunk)]
        return torch.cat(parts).flatten()

    rows = buffer.rows_of(columns).view(-1, len(columns))
    last_rows = rows[-1:] + buffer.capacity * buffer.num_envs
    values = run(buffer.obs, torch.cat([rows, last_rows]).flatten()).view(-1, len(columns))
    next_values = values[1:].clone()
    has_final = buffer.fields["has_final_obs"][:, columns]
    if buffer.final_obs and not on_host:
        next_values = torch.where(has_final, run(buffer.final_obs, rows.flatten()).view_as(rows), next_values)
    elif buffer.final_obs and has_final.any():
        next_values[has_final] = run(buffer.final_obs, rows[has_final])
    return values[:-1], next_values


def _recurrent(critic: MLPModel, buffer: RolloutBuffer, columns: Tensor, groups: list[str]) -> tuple[Tensor, Tensor]:
    """Run each episode one step further, into the observation that follows it. The live state is left alone."""
    sequences = buffer.sequences(buffer.rows_of(columns))
    obs, masks = sequences.padded(extra_steps=1)
    position, piece, ends = sequences.position, sequences.piece, sequences.ends
    end_rows = sequences.rows[ends]
    has_final = buffer.fields["has_final_obs"].flatten()[end_rows]
    for name in groups:
        following = buffer.obs[name][1:].flatten(0, 1)[end_rows]
        if buffer.final_obs:
            following[has_final] = buffer.final_obs[name].flatten(0, 1)[end_rows[has_final]]
        obs[name][position[ends] + 1, piece[ends]] = following
    # With every step marked as real, the model hands its output back still padded.
    values = critic(obs, masks=torch.ones_like(masks), hidden_state=sequences.first_state("critic")).squeeze(-1)
    return values[position, piece], values[position + 1, piece]
