"""Cut a run down to its weights and config, as `rl_ext/pretrained/` holds them. Usage: ship_policy.py RUN FILE.pt"""

import json
import sys
from dataclasses import asdict, replace
from pathlib import Path

from rl_ext.runs.checkpoint import write_checkpoint
from rl_ext.runs.run_folder import open_run

DROPPED = {"optimizer_state_dict", "teacher_state_dict", "random_state", "updates", "infos", "learner_state_dict"}

if __name__ == "__main__":
    run, out = sys.argv[1:]
    checkpoint = open_run(run)
    data = {name: value for name, value in checkpoint.data.items() if name not in DROPPED}
    recipe = checkpoint.recipe.replace(init=None, robot=None, motion=(), held_out=())  # They name one machine's files.
    if "corpus" in recipe.presets:  # Its copies of clips belong to its corpus, and not to a run that starts from it.
        plain = asdict(type(recipe.task.commands["reference"])())
        del plain["failure_share"]  # A clip's one hard moment needs it as much.
        recipe = recipe.with_terms(commands={"reference": plain})
        recipe = replace(recipe, presets=tuple(name for name in recipe.presets if name != "corpus"))
        data["statistics"] = {}
    write_checkpoint(Path(out), data | {"config": json.dumps(recipe.to_config())})
