from dataclasses import asdict, dataclass, field

import pytest
from toy_envs import make_runner

from rl_ext.algorithms.settings import Settings
from rl_ext.hosts.convert import CLASS_NAME, swap_algorithm


@dataclass
class PpoCfg:
    lam: float = 0.95
    class_name: str = "PPO"


@dataclass
class OurCfg(Settings, PpoCfg):
    class_name: str = CLASS_NAME


@dataclass
class RunnerCfg:
    algorithm: PpoCfg = field(default_factory=lambda: PpoCfg(lam=0.5))


def test_tuned_values_reach_the_algorithm_and_the_original_is_untouched():
    original = RunnerCfg()
    alg = make_runner(**asdict(swap_algorithm(original, OurCfg, {"rho_bar": 2.0}).algorithm)).alg
    assert (alg.lam, alg.rho_bar) == (0.5, 2.0)
    assert original == RunnerCfg()


def test_nothing_is_dropped_in_silence():
    @dataclass
    class Extended(PpoCfg):
        symmetry_cfg: dict | None = None

    with pytest.raises(ValueError, match="would lose symmetry_cfg"):
        swap_algorithm(RunnerCfg(Extended()), OurCfg, {})
    with pytest.raises(ValueError, match="for Distillation"):
        swap_algorithm(RunnerCfg(PpoCfg(class_name="Distillation")), OurCfg, {})
    with pytest.raises(ValueError, match=r"no rho\. Its fields are: .*rho_bar"):
        swap_algorithm(RunnerCfg(), OurCfg, {"rho": 2.0})
