"""Transformers in the real ncnn: small ones in each spelling of their masks, and real ones from both importers."""

import numpy as np
import pytest

import netfold as nf
from benchmarks import zoo
from netfold.verification.comparison import compare
from netfold.verification.peers import open_onnxruntime
from tests.ncnn.running import exported

pytest.importorskip("ncnn")
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.full

TOLERANCE = 1e-3
SMALL = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 24}


def assert_agree(found, expected):
    for ours, theirs in zip(found.values(), expected, strict=True):
        comparison = compare(ours, np.asarray(theirs), TOLERANCE)
        assert comparison.ok, comparison


def sentences(batch, length, words=50):
    """The first is padded, and each later one less."""
    ids = np.random.default_rng(length).integers(2, words, (batch, length))
    mask = np.arange(length) <= (length // 2 + np.arange(batch))[:, None]
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64)}


class Pooled(torch.nn.Module):
    """The tokens' states, and their mean where the mask is set."""

    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, input_ids, attention_mask):
        states = self.network(input_ids=input_ids, attention_mask=attention_mask)[0]
        weights = attention_mask.unsqueeze(-1).expand(states.shape).float()
        return states, (states * weights).sum(1) / weights.sum(1).clamp(min=1e-9)


def check_text_model(network, folder, example, others=(), words=50):
    """`others` are further batches and lengths, for which the sizes stay free."""
    model = Pooled(network).eval()
    free = [axis for axis in range(2) if any(other[axis] != example[axis] for other in others)]
    sizes = [dict.fromkeys(free, torch.export.Dim.DYNAMIC)] * 2 if free else None
    inputs = tuple(map(torch.from_numpy, sentences(*example, words).values()))
    written, run = exported(nf.load(model, example_inputs=inputs, dynamic_shapes=sizes), folder)
    for shape in (example, *others):
        feeds = sentences(*shape, words)
        with torch.no_grad():
            assert_agree(run(feeds), model(*map(torch.from_numpy, feeds.values())))
    return written.ops


@pytest.mark.parametrize(("example", "others"), [((1, 7), []), ((2, 7), [(3, 16), (1, 3)])])
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("family", ["Bert", "Llama"])
def test_small_text_models(tmp_path, family, attention, example, others):
    torch.manual_seed(0)
    settings = SMALL | {"num_key_value_heads": 2, "use_cache": False, "initializer_range": 0.3}
    config = getattr(transformers, f"{family}Config")(**settings, attn_implementation=attention)
    layers = check_text_model(getattr(transformers, f"{family}Model")(config), tmp_path, example, others)
    assert layers["SDPA"] == 1


@pytest.mark.parametrize(("name", "attentions"), [("vit", 12), ("minilm", 6), ("ocr-rec", 2)])
def test_real_onnx_models(tmp_path, name, attentions):
    path, feeds = zoo.SUITE[name].path(), zoo.SUITE[name].feeds()
    written, run = exported(nf.load(path, shapes={key: array.shape for key, array in feeds.items()}), tmp_path)
    assert_agree(run(feeds), open_onnxruntime(path).run(feeds).values())
    assert written.ops["SDPA"] == attentions


def test_minilm_from_onnx_with_dynamic_sizes(tmp_path):
    path = zoo.SUITE["minilm"].path()
    (written, run), oracle = exported(nf.load(path), tmp_path), open_onnxruntime(path)
    for shape in ((1, 1), (1, 37), (3, 16)):
        feeds = sentences(*shape, 30000)
        feeds["token_type_ids"] = feeds["input_ids"] % 2
        assert_agree(run(feeds), oracle.run(feeds).values())
    assert written.ops["SDPA"] == 6


def test_minilm_from_pytorch_with_a_dynamic_length(tmp_path):
    network = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    assert check_text_model(network, tmp_path, (1, 32), [(1, 9)], 30000)["SDPA"] == 6


def test_vit_from_pytorch(tmp_path):
    model = transformers.AutoModelForImageClassification.from_pretrained(zoo.VIT[0], revision=zoo.VIT[1]).eval()
    feeds = zoo.SUITE["vit"].feeds()
    pixels = torch.from_numpy(feeds["pixel_values"])
    written, run = exported(nf.load(model, example_inputs=(pixels,)), tmp_path)
    with torch.no_grad():
        assert_agree(run(feeds), model(pixels).values())
    assert written.ops["SDPA"] == 12
