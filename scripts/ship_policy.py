"""Cut a run down to its weights and config, as `rl_ext/pretrained/` holds them. Usage: ship_policy.py RUN FOLDER"""

import sys
from pathlib import Path

from rl_ext.runs.checkpoint import write_checkpoint
from rl_ext.runs.run_folder import open_run

KEPT = {"format", "recipe", "config", "robot", "iter", "spent", "actor_state_dict", "critic_state_dict", "rl_ext"}

if __name__ == "__main__":
    run, folder = sys.argv[1:]
    checkpoint = open_run(run)
    data = {name: value for name, value in checkpoint.data.items() if name in KEPT}
    write_checkpoint(Path(folder) / f"{checkpoint.recipe.name}.pt", data)
