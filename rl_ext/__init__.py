"""An rsl_rl plugin for humanoid motion learning."""
