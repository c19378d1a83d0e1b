"""Real models import from PyTorch, and match it on `cpu`."""

import pytest

import netfold as nf
from benchmarks.torch_zoo import SUITE

pytest.importorskip("transformers")
torch = pytest.importorskip("torch")
pytestmark = pytest.mark.full


@pytest.mark.rotates(one_in=4)
@pytest.mark.parametrize("name", SUITE)
def test_a_real_model_matches_eager_pytorch(name):
    module, feeds = SUITE[name].module(), SUITE[name].feeds(seed=1)
    actual = nf.compile(module, example_inputs=SUITE[name].example_inputs(seed=0)).run(feeds)
    assert_matches(actual, module, feeds)


def test_minilm_takes_any_batch_and_length():
    model = SUITE["minilm"]
    module, examples = model.module(), model.example_inputs()
    program = nf.compile(module, example_inputs=examples, shapes=dict.fromkeys(examples, ("batch", "length")))
    for batch, length in ((1, 1), (3, 125)):
        feeds = {name: array[:, :length].repeat(batch, 0) for name, array in model.feeds(seed=1).items()}
        assert_matches(program.run(feeds), module, feeds)


def assert_matches(actual, module, feeds):
    with torch.no_grad():
        expected = module(**{name: torch.from_numpy(array) for name, array in feeds.items()})
    assert list(actual) == list(expected)
    for name, tensor in expected.items():
        assert actual[name].shape == tensor.shape
        assert tensor.std() > 1e-3
        assert abs(actual[name] - tensor.numpy()).max() <= 1e-4 * tensor.abs().max(), name
