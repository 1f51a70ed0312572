"""What a run says of its clips: the scores of those held out, and the stretches that it has set aside."""

from statistics import fmean

import torch

from rl_ext.console import notify
from rl_ext.envs.robot_env import RobotEnv
from rl_ext.motion.reference import Reference
from rl_ext.motion.text import some
from rl_ext.policy.controller import Controller
from rl_ext.policy.trials import track_side_by_side
from rl_ext.recipes.recipe import RobotRecipe
from rl_ext.threads import torch_threads
from rl_ext.training.runner import Runner
from rl_ext.training.session import Session

_SIDE_BY_SIDE = 16  # Clips, of like lengths, since each batch lasts as long as its longest.


class LibraryReport:
    """Adds "held_out" and "set_aside" to the run's run.json."""

    def __init__(self, session: Session, runner: Runner) -> None:
        self._folder = session.folder
        self._runner = runner
        clips = sorted(session.held_out_clips, key=lambda clip: clip.duration)
        self._references = {clip.name: Reference.of(clip) for clip in clips}
        self._scored_seconds = runner.progress.seconds

    @property
    def is_due(self) -> bool:
        recipe = self._runner.recipe
        if not (self._references and isinstance(recipe, RobotRecipe)):
            return False
        return self._runner.progress.seconds - self._scored_seconds >= 60 * recipe.held_out_minutes

    def score_held_out(self) -> None:
        """Try the latest checkpoint once on each clip."""
        progress = self._runner.progress
        if not self._references or progress.seconds == self._scored_seconds:
            return
        references = list(self._references.values())
        with torch_threads(1), torch.random.fork_rng([]):
            controller = Controller.load(self._folder.latest())
            batches = (references[first : first + _SIDE_BY_SIDE] for first in range(0, len(references), _SIDE_BY_SIDE))
            tallies = [tally for batch in batches for tally in track_side_by_side(controller, "reference", batch, 0)]
        scores = [tally.scores() for tally in tallies]
        means = {key: fmean(each[key] for each in scores) for key in ("success_ignoring_drift", "relative_mm")}
        failed = [name for name, tally in zip(self._references, tallies, strict=True) if not tally.on_clip.all()]
        point = {"minutes": progress.seconds / 60, "iteration": progress.iterations, **means, "failed": failed}
        self._folder.note(held_out=[*self._folder.record().get("held_out", []), point])
        if writer := self._runner.logger.writer:
            for key, value in means.items():
                writer.add_scalar(f"HeldOut/{key}", value, progress.iterations)
        notify(
            f"Held out: success {means['success_ignoring_drift']:.2f} ignoring drift, {means['relative_mm']:.0f} mm."
        )
        self._scored_seconds = progress.seconds

    def note_set_aside(self) -> None:
        env = self._runner.env
        if not (isinstance(env, RobotEnv) and "attempts" in env.statistics):
            return
        seconds = env.scene.shared["start_sampler"].set_aside(env.statistics["attempts"])
        self._folder.note(set_aside=seconds)
        if seconds:
            notify(f"Parts of {some(list(seconds))} could not be tracked, and were set aside. run.json has the times.")
