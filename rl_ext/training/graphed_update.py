"""The update's minibatch as a CUDA graph."""

import torch
from torch import Tensor

from rl_ext.algorithms.ppo_vtrace import PPOVtrace
from rl_ext.cuda_graph import Graphed


def capture_gradients(alg: PPOVtrace) -> None:
    """Replay each minibatch's gather, forward and backward pass as one graph, where its shapes are fixed."""
    size, remainder = divmod(alg.storage.num_envs * alg.storage.num_transitions_per_env, alg.num_mini_batches)
    if remainder or alg.is_multi_gpu or alg.actor.is_recurrent or alg.critic.is_recurrent:
        return
    rows = torch.zeros(size, dtype=torch.long, device=alg.device)
    graph = Graphed(lambda: alg.learner.compute_gradients(rows), rows.device)

    def gradients(minibatch: Tensor) -> dict[str, Tensor]:
        rows.copy_(minibatch)
        return graph()

    alg.learner.gradient_fn = gradients
