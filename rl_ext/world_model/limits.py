"""What the world model does not model."""

from rl_ext import terms
from rl_ext.envs.task_cfg import TaskCfg
from rl_ext.sim.robot import CONTROL_DT, Robot


def unmodelled(task: TaskCfg, robot: Robot) -> str | None:
    """Return the first part of a task that no gradient can pass through, if there is one."""
    faults = task.randomizations.values()
    delays = [term.scale * robot.cfg.hardware.latency[1] for term in faults if isinstance(term, terms.CommandDelay)]
    parts = {
        "joints without a servo": robot.nv != 6 + len(robot.joint_names),
        "free objects": bool(task.objects),
        "the term Latency": any(isinstance(term, terms.Latency) for term in faults),
        "a latency of over one step": max(delays, default=0) > CONTROL_DT,
        "delayed observations": any(term.delay[1] for term in task.observations.values()),
    }
    return next((name for name, is_there in parts.items() if is_there), None)
