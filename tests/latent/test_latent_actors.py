"""The actors alone: decoding, handing over, and export."""

import io
import json

import pytest
import torch
from latent_toys import PRIOR, TRACKER, VAE, VAE_PRIOR, ServoEnv, teacher_weights
from rsl_rl.utils import resolve_callable

from rl_ext import keys
from rl_ext.errors import UsageError
from rl_ext.models.quantizer import Quantizer

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")

OBS = ServoEnv().get_observations()
ACTORS = {
    "tracker": TRACKER,
    "prior": PRIOR,
    "transformer": {**PRIOR, "transformer_layers": 2, "num_tokens": 3, "temperature": 0.7},
    "anchored": {**PRIOR, "nucleus": "prior", "adapter_rank": 2, "top_p": 0.5},
    "vae": VAE,
    "posterior": {**VAE, "use_posterior": True},
}
RECURRENT = {**PRIOR, "rnn_hidden_dim": 8}


def build(cfg, seed=0, obs=OBS, actions=2):
    torch.manual_seed(seed)
    cfg = json.loads(json.dumps(cfg))
    return resolve_callable(cfg.pop("class_name"))(obs, {"actor": ["state", "goal"]}, "actor", actions, **cfg)


def shaken(actor):
    """Move every weight, so that parts that start at zero or as copies matter."""
    with torch.no_grad():
        for parameter in actor.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    return actor


class Controller(torch.nn.Module):
    def __init__(self, actor):
        super().__init__()
        self.actor = actor

    def forward(self, state, goal, noise):
        return self.actor.control({"state": state, "goal": goal}, noise)


def to_onnx(module, inputs, input_names, output_names, **options):
    file = io.BytesIO()
    names = {"input_names": input_names, "output_names": output_names}
    torch.onnx.export(module.eval(), inputs, file, dynamo=False, opset_version=18, **names, **options)
    return file.getvalue()


def run_onnx(model, **inputs):
    session = pytest.importorskip("onnxruntime").InferenceSession(model)
    return [
        torch.from_numpy(x) for x in session.run(None, {i.name: inputs[i.name].numpy() for i in session.get_inputs()})
    ]


@pytest.mark.parametrize("levels", [4, 5])
def test_tokens_and_codes_are_one_rounding(levels):
    quantizer, scalars = Quantizer(2, levels, 3), (3 * torch.linspace(-1, 1, 600)).view(6, 100).T.requires_grad_()
    codes = quantizer(scalars)
    assert torch.equal(codes, quantizer.codes(quantizer.tokens(scalars)))
    torch.testing.assert_close(codes.unique(), torch.linspace(-1, 1, levels))
    assert (torch.autograd.grad(codes.sum(), scalars)[0] > 0).all()
    assert quantizer.tokens(torch.tensor([[99.0, -99, -99, -99, -99, 99]])).tolist() == [
        [levels - 1, levels**3 - levels**2]
    ]


@pytest.mark.parametrize("name", ["prior", "transformer", "anchored"])
def test_decoding_step_by_step_equals_one_causal_pass(name):
    actor = shaken(build(ACTORS[name]))
    latents = actor.sample(OBS)
    logits = actor.logits(OBS, latents[keys.LATENT_KEY])
    torch.testing.assert_close(latents[keys.LATENT_LOGITS_KEY], logits, atol=1e-4, rtol=1e-4)
    other = actor.logits(OBS, (latents[keys.LATENT_KEY] + 1) % 25)
    assert torch.equal(other[:, 0], logits[:, 0]) and not torch.allclose(other[:, 1], logits[:, 1])


def test_the_viewer_can_change_temperature_and_top_p():
    actor, noise = build(PRIOR), torch.rand(64, 2)
    ranks = {}
    for actor.temperature, actor.top_p in ((1.0, 1.0), (1.0, 0.0), (0.0, 1.0)):
        chosen = actor.control(OBS, noise)[1]
        logits = actor.logits(OBS, chosen)
        ranks[actor.temperature, actor.top_p] = (logits > logits.gather(2, chosen[..., None])).sum(2).max()
    assert ranks[1, 1] > 15 and ranks[1, 0] == 1 and ranks[0, 1] == 0
    assert torch.equal(actor.control(OBS, noise)[0], actor(OBS))


def test_samples_have_the_documented_shapes():
    found = {**build(PRIOR).sample(OBS), **build(ACTORS["posterior"]).sample(OBS)}
    names = [value for name, value in vars(keys).items() if name.endswith("_KEY") and name == f"{value.upper()}_KEY"]
    assert len(names) == 14
    shapes = {"latent": (64, 2), "latent_logits": (64, 2, 25), "latent_logprob": (64, 2)}
    for name in (name for name in names if not name.startswith("target")):
        assert found[name].shape == shapes.get(name, (64, 3))
        assert found[name].dtype == (torch.int64 if name == "latent" else torch.float32)


@pytest.mark.parametrize("name", ACTORS)
def test_control_exports_with_the_goal_behind_the_latent(name):
    onnx = pytest.importorskip("onnx")
    actor = shaken(build(ACTORS[name]))
    inputs = {"state": OBS["state"], "goal": OBS["goal"], "noise": torch.rand(64, actor.noise_size)}
    one, axes = tuple(x[:1] for x in inputs.values()), {name: {0: "batch"} for name in inputs}
    model = to_onnx(Controller(actor), one, list(inputs), ["actions", "latent"], dynamic_axes=axes)
    torch.testing.assert_close(run_onnx(model, **inputs), list(Controller(actor)(**inputs)), atol=1e-4, rtol=1e-4)
    reached = {"goal", "noise"}
    for node in onnx.load_from_string(model).graph.node:
        if reached & set(node.input) - {"latent"}:
            reached |= set(node.output)
    assert "latent" in reached and "actions" not in reached


@pytest.mark.parametrize("name", ACTORS)
def test_stock_exports_give_the_deterministic_actions(name):
    actor, flat = shaken(build(ACTORS[name])), torch.cat([OBS["state"], OBS["goal"]], 1)
    actor(OBS, stochastic_output=True)  # Leaves tensors of a graph behind, as an update does.
    torch.testing.assert_close(torch.jit.script(actor.as_jit())(flat), actor(OBS))
    policy = actor.as_onnx(verbose=False)
    model = to_onnx(policy, policy.get_dummy_inputs(), policy.input_names, policy.output_names)
    torch.testing.assert_close(run_onnx(model, obs=flat[:1])[0], actor(OBS[:1]), atol=1e-4, rtol=1e-4)


@pytest.mark.filterwarnings("ignore:Exporting a model to ONNX with a batch_size")
def test_recurrent_exports_carry_their_state():
    pytest.importorskip("onnx")
    actor, flat = build(RECURRENT), torch.cat([OBS["state"], OBS["goal"]], 1)
    torch.nn.init.normal_(actor.memory.output.weight, std=5)
    policy, scripted = actor.as_onnx(), torch.jit.script(actor.as_jit())
    model = to_onnx(policy, policy.get_dummy_inputs(), policy.input_names, policy.output_names)
    for _ in range(2):
        state = policy.get_dummy_inputs()[1]
        for row in range(6):
            exported, state = run_onnx(model, obs=flat[row, None], h_in=state)
            expected = actor(OBS[row, None])
            torch.testing.assert_close([exported, scripted(flat[row, None])], [expected] * 2, atol=1e-4, rtol=1e-4)
        actor.reset()
        scripted.reset()


def test_adapters_and_memory_leave_a_prior_as_it_was():
    prior = shaken(build(PRIOR))
    actor = build({**RECURRENT, "adapter_rank": 2, "nucleus": "prior"}, seed=1)
    actor.start_from(prior.state_dict())
    assert torch.equal(actor(OBS), prior(OBS))


@pytest.mark.parametrize(
    ("actor", "source", "message"),
    [
        (PRIOR, VAE, "starts from a token actor, but got a VAE actor"),
        (VAE_PRIOR, None, "starts from a VAE actor, but got an actor with no latent"),
        ({**PRIOR, "levels": 3}, TRACKER, "quantizer.codebook"),
        ({**PRIOR, "hidden_dims": [16, 32]}, PRIOR, "Give the prior the sizes"),
        ({**PRIOR, "nucleus": "prior"}, TRACKER, "Train a prior first"),
    ],
)
def test_the_wrong_checkpoint_is_refused(actor, source, message):
    with pytest.raises(UsageError, match=message):
        build(actor).start_from(teacher_weights() if source is None else build(source).state_dict())


def test_five_default_actors_for_the_g1_leave_room_for_a_tracker():
    tracking = {"state": torch.zeros(1, 97), "goal": torch.zeros(1, 145)}
    steering = {**tracking, "goal": torch.zeros(1, 3), "clip": tracking["goal"]}
    token, vae = {"class_name": "rl_ext:TokenActor"}, {"class_name": "rl_ext:VAEActor"}
    actors = [build({"class_name": "rl_ext:TokenTracker"}, obs=tracking, actions=29)]
    for cfg in (token, {**token, "nucleus": "prior"}, {**vae, "posterior_groups": ["state", "clip"]}, vae):
        actors.append(build(cfg, obs=steering, actions=29))
    assert sum(tensor.nbytes for actor in actors for tensor in actor.state_dict().values()) < 11e6
