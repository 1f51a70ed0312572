"""How often a run of examples/kick_task moves its ball by a metre. Usage: score_kick.py RUN [EPISODES]"""

import sys
from pathlib import Path

import torch

from rl_ext.policy.controller import Controller
from rl_ext.policy.rollout import Rollout
from rl_ext.recipes.lookup import import_code
from rl_ext.runs.run_folder import open_run

if __name__ == "__main__":
    import_code(str(Path(__file__).parents[1] / "examples" / "kick_task" / "kick.py"))
    episodes = int(sys.argv[2]) if sys.argv[2:] else 200
    torch.manual_seed(0)
    controller = Controller.load(open_run(sys.argv[1]))
    robot = controller.robot
    rollout = Rollout(controller, episodes)
    rollout.start()
    ball = rollout.sim.qpos[:, robot.nq : robot.nq + 2]
    start = ball.clone()
    moved = torch.zeros(episodes, dtype=torch.bool)
    standing = torch.ones_like(moved)
    for _ in range(round(controller.recipe.env.episode_seconds / controller.interface.scene.dt)):
        rollout.step()
        standing &= (rollout.sim.qpos[:, 2] > 0.6 * robot.cfg.standing_height) & ~torch.from_numpy(rollout.diverged)
        moved |= standing & ((ball - start).norm(dim=1) >= 1)
    print(f"Of {episodes} episodes, the ball moved a metre before any fall in {moved.float().mean():.1%}.")
    print(f"The robot stayed up to the end in {standing.float().mean():.1%}.")
