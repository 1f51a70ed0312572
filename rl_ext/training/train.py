"""`rl-ext train`."""

import os
import shlex
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import distributed

from rl_ext.configs.recipe import Recipe
from rl_ext.console import notify, plain
from rl_ext.policy.evaluate import closing_summary
from rl_ext.runs.checkpoint import header
from rl_ext.training.monitor import Monitor
from rl_ext.training.runner import Runner
from rl_ext.training.session import Session


def train(session: Session, recipe: Recipe) -> bool:
    """Learn, save, and print the result and the next command. Return False if a signal cut the run short."""
    recipe, leads = session.with_limits(recipe), int(os.getenv("RANK", "0")) == 0
    with _process_group(session.placement.device), ExitStack() as stack:
        if leads:
            notify(f"Training {recipe.name} on {session.placement}, into {session.folder.path}")
        runner = session.make_runner(recipe)
        if not leads:
            with _stopping_on_signals(runner):
                for _ in runner.iterations():
                    pass
            return True
        stack.enter_context(session.folder.locked())
        with _stopping_on_signals(runner):
            _learn_and_save(session, runner)

    program, run = os.getenv("RL_EXT_PROGRAM", "rl-ext"), plain(shlex.quote(str(session.folder.path)))
    spent = runner.spent
    print(f"Saved {run}: {spent.iterations} iterations, {spent.steps:,} steps, {spent.seconds / 60:.1f} minutes.")
    if runner.progress < 1:
        print(f"Stopped early. Continue with: {program} train {recipe.name} --out {run} --resume")
        return False
    print(closing_summary(session.folder.latest()))
    print(f"Watch it: {program} play {run}")
    return True


def _learn_and_save(session: Session, runner: Runner) -> None:
    recipe, spent, folder = runner.recipe, runner.spent, session.folder
    rewards: list[float] = []
    saved_seconds, saved_iterations = spent.seconds, spent.iterations

    def save() -> None:
        nonlocal saved_seconds, saved_iterations
        reward = sum(rewards) / len(rewards) if rewards else spent.best_reward
        best, spent.best_reward = reward > spent.best_reward, max(reward, spent.best_reward)
        folder.save(runner.state() | header(recipe, session.robot), best)
        saved_seconds, saved_iterations = spent.seconds, spent.iterations
        rewards.clear()

    if not session.resumes:
        folder.require_empty()  # Again, under the lock.
        folder.create(recipe, session.clips)
    elif runner.progress >= 1:
        notify("This run has reached its limit. Give --minutes or --iterations to go on.")
    save()  # So that the run opens, with its present limits, however soon it is killed.
    try:
        with Monitor(runner) as monitor:
            for stats in runner.iterations():
                monitor.show(stats)
                rewards += [stats["Task/reward"]] if "Task/reward" in stats else []
                overdue = spent.seconds - saved_seconds >= recipe.save_seconds
                if overdue or spent.iterations - saved_iterations >= recipe.save_iterations:
                    save()
    except RuntimeError:
        if runner.is_distributed:  # Another rank has died. This one's weights are still good.
            save()
        raise
    if spent.iterations > saved_iterations:
        save()


@contextmanager
def _stopping_on_signals(runner: Runner) -> Iterator[None]:
    """Let Ctrl-C and SIGTERM end the run after the present iteration."""

    def stop(*_: object) -> None:
        runner.stop_requested = True

    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def _process_group(device: torch.device) -> Iterator[None]:
    """Join the other ranks, under torchrun."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if int(os.getenv("WORLD_SIZE", "1")) == 1:
        yield
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield
    finally:
        distributed.destroy_process_group()
