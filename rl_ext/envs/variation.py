"""How N worlds differ from the model, and from each other."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from rl_ext.console import notify
from rl_ext.envs.scene import Scene
from rl_ext.envs.state import Named, uniform
from rl_ext.envs.term import Disturbance, Randomization, blamed_on, build_all
from rl_ext.errors import require


class Variation:
    """A task's randomizations, built, with each world's draws."""

    def __init__(self, scene: Scene, terms: Mapping[str, Randomization], count: int) -> None:
        self._scene = scene
        self._functions = build_all(terms, "randomization", scene)
        self.sizes = {name: term.size for name, term in terms.items()}
        self.draws = uniform(torch.ones(sum(self.sizes.values()), device=scene.device), count)
        """[N, all sizes], from -1 to 1."""
        draws = self.by_term(self.draws)
        hooked = {name: term for name, term in terms.items() if isinstance(term, Disturbance)}
        hooks = [(term.hooks(scene), draws[name]) for name, term in hooked.items()]
        # Each hook, with the draws that it takes.
        self.senses = [(hook.sense, own) for hook, own in hooks if hook.sense]
        self.drives = [(hook.drive, own) for hook, own in hooks if hook.drive]
        self.pushes = [(hook.push, own) for hook, own in hooks if hook.push]
        self.torque_ranges = [(hook.torque_range, own) for hook, own in hooks if hook.torque_range]
        self.encoder_biases = [(hook.encoder_bias, own) for hook, own in hooks if hook.encoder_bias]

        # The ends of the ranges are tried too, so that no refusal depends on the seed.
        extremes = scene.constant([[-1.0], [1.0]]).repeat(1, self.draws.shape[1])
        model = self._model(torch.cat([extremes, self.draws]))
        for name, term in terms.items():
            if not term.kind.startswith("rl_ext:") and not self._changed_in(self._model(extremes, only=name)):
                notify(
                    f"The randomization {name!r} changes nothing. With a tensor of indices, write "
                    "model[FIELD][:, indices] *= ..., since .mul_() there edits a copy."
                )
        self._varied = self._changed_in(model)
        if self.torque_ranges:
            self._varied.append("actuator_forcerange")

    def fields(self) -> dict[str, Tensor]:
        """Return the model's fields that vary, each [N, ...]."""
        model = self._model(self.draws)
        return {name: model[name] for name in self._varied}

    def sensed(self, qpos: Tensor, qvel: Tensor) -> tuple[Tensor, Tensor]:
        """Return what the sensors report of the robot's `qpos` and `qvel`."""
        for encoder_bias, draws in self.encoder_biases:
            qpos = qpos.clone()
            qpos[:, self._scene.joint_qpos] += encoder_bias(draws)
        for sense, draws in self.senses:
            qpos, qvel = sense(qpos, qvel, draws)
        return qpos, qvel

    def _model(self, draws: Tensor, only: str | None = None) -> Named:
        def nominal(name: str) -> Tensor:
            value = self._nominal(name)
            return value.expand(len(draws), *value.shape).clone()

        arrays = [name for name in dir(self._scene.model) if isinstance(getattr(self._scene.model, name), np.ndarray)]
        model = Named("MjModel field", arrays, nominal)
        for name, own in self.by_term(draws).items():
            if only not in (None, name):
                continue
            with blamed_on("randomization", name):
                self._functions[name](model, own)
                self._check(model)
        return model

    def _changed_in(self, model: Named) -> list[str]:
        return [name for name, value in model.items() if (value != self._nominal(name)).any()]

    def _nominal(self, name: str) -> Tensor:
        return self._scene.constant(getattr(self._scene.model, name))

    def by_term(self, draws: Tensor) -> dict[str, Tensor]:
        return dict(zip(self.sizes, draws.split_with_sizes(list(self.sizes.values()), 1), strict=True))

    def _check(self, model: Named) -> None:
        for name, value in model.items():
            require(value.shape[1:] == self._nominal(name).shape, f"It changed the shape of {name}. Edit it in place.")
            require(value.isfinite().all(), f"It made {name} infinite or NaN.")
        if "body_mass" in model:
            nominal = self._scene.model.body_mass
            for body, least in enumerate(model["body_mass"].amin(0).tolist()):
                require(
                    least > 0 or least == nominal[body],
                    f"It gives the body {self._scene.model.body(body).name!r}, of {nominal[body]:.3g} kg, a mass of "
                    f"{least:.3g} kg. Lower its spread (for the built-in term, --env.mass-spread).",
                )
