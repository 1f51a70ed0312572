import pytest
import torch
import warp as wp

from rl_ext.errors import UsageError
from rl_ext.sim.placement import Placement


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Return a function that stands in for a machine's GPU, its driver, and what the libraries make of them."""

    def pretend(card=True, torch_cuda="13.0", torch_works=True, warp_works=True, capability=(9, 0)):
        if card:
            program = tmp_path / "nvidia-smi"
            program.write_text("#!/bin/sh\necho 'Some Card, 535.1'\n")
            program.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch.version, "cuda", torch_cuda)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: torch_works)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Some Card")
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
        monkeypatch.setattr(wp, "is_cuda_available", lambda: warp_works)
        monkeypatch.setattr(wp, "get_cuda_toolkit_version", lambda: (13, 4))
        monkeypatch.setattr(wp, "get_cuda_driver_version", lambda: (12, 2))
        monkeypatch.setattr(wp, "get_cuda_supported_archs", lambda: [75, 80, 90])

    return pretend


def test_a_working_card_is_used_unless_the_cpu_is_asked_for(machine):
    machine()
    assert Placement.choose(threads=1) == Placement(torch.device("cuda", 0), "warp", 1)
    assert Placement.choose("cpu", threads=1) == Placement(torch.device("cpu"), "native", 1)
    assert Placement.choose(backend="native", threads=1) == Placement(torch.device("cpu"), "native", 1)


def test_a_machine_without_a_card_gets_no_notice(machine):
    machine(card=False, torch_works=False)
    assert Placement.choose(threads=1) == Placement(torch.device("cpu"), "native", 1)


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ({"torch_works": False, "torch_cuda": None}, "Install a CUDA build"),
        ({"torch_works": False}, "a driver for CUDA 13.0"),
        ({"warp_works": False}, "built for CUDA 13.4, and the driver's CUDA is 12.2"),
        ({"capability": (6, 1)}, "compute capability 7.5, and this GPU has 6.1"),
    ],
)
def test_an_unusable_card_is_explained(machine, state, cause):
    machine(**state)
    placement = Placement.choose()
    assert (placement.device.type, placement.backend) == ("cpu", "native")
    assert "Some Card" in placement.notice
    assert cause in placement.notice
    with pytest.raises(UsageError, match=cause):
        Placement.choose("cuda")


def test_more_ranks_than_cards_are_refused(machine, monkeypatch):
    machine()
    monkeypatch.setenv("LOCAL_RANK", "1")
    with pytest.raises(UsageError, match="Rank 1 has no GPU"):
        Placement.choose()
