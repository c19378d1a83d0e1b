"""Published int8 models on cpu, against their own runtimes."""

import numpy as np
import pytest

import netfold as nf
from benchmarks import zoo
from netfold.verification.litert import open_litert
from netfold.verification.peers import open_onnxruntime
from tests.quantized_models.making import INT8_FILES, fused_counts, op_counts, shared_file

pytestmark = pytest.mark.full

MINILM = "Xenova/all-MiniLM-L6-v2", "751bff37182d3f1213fa05d7196b954e230abad9"
SENTENCES = """\
The ferry leaves before dawn.
She tuned the cello while the kettle boiled.
Why does bread go stale faster in the fridge?
A fox crossed the empty car park.
Interest rates rose for the third month running.
Please return the keys to the front desk by noon.
The glacier has retreated two kilometres since 1950.
He missed the penalty, and the crowd fell silent.
Add the garlic only when the onions are soft.
Our server ran out of disk space overnight.
Thanks!
The jury could not agree on a verdict.
Bees tell each other where the flowers are by dancing.
I would like a window seat, if there is one left.
The bridge will be closed for repairs until spring.
Her first novel sold eleven copies.
Take one tablet twice a day, with food.
Snow is expected above six hundred metres.
The children built a dam of stones and mud.
How do I reset my password?
Every prime greater than three lies next to a multiple of six.
The museum has lent its finest tapestry to a gallery abroad.
This vacuum cleaner is loud, heavy and far too expensive.
Nobody had told the night shift about the inspection.
Mars has two small moons.
The tenant must give four weeks' notice in writing.
We danced until the band packed up.
A loose cable was the cause of the fault.
Olives are harvested in late autumn.
Could you speak a little more slowly?
The treaty ended a war that had lasted for thirty years.
My grandmother kept her buttons in a biscuit tin.
Turn left at the chemist's, then follow the canal.
The patient's fever broke on the fourth day.
Whales sing.
The compiler warned about an unused variable on line 42.
Tickets go on sale tomorrow at nine.
It was the best soup that I have ever eaten.
The river burst its banks and flooded the lower town.
He apologised, though he did not say for what.
Copper conducts heat better than steel does.
The committee postponed its decision yet again.
Two climbers were rescued by helicopter on Sunday.
Is the library open on public holidays?
The puppy chewed through a pair of new boots.
Sales in the northern region doubled, while costs stayed flat.
Light from that star left it before the pyramids were built.
Do not lean out of the window.
She learnt to weld at an evening class.
After the lights went out, we sat on the stairs and told stories until the candles had burnt down to nothing.
""".splitlines()


def image(random, value):
    """Smooth patches with some grain: white noise drives a classifier to one sure answer, which hides all error."""
    _, height, width, channels = value.shape if value.shape[3] <= 3 else np.take(value.shape, (0, 2, 3, 1))
    patch = random.integers(2, 12)
    coarse = random.normal(0, 1, (-(-height // patch), -(-width // patch), channels))
    smooth = coarse.repeat(patch, 0).repeat(patch, 1)[:height, :width] + random.normal(
        0, 0.2, (height, width, channels)
    )
    codes = (smooth * random.uniform(4, 50) + random.uniform(-30, 80)).clip(-128, 127).astype(np.int8)
    return np.ascontiguousarray((codes if value.shape[3] <= 3 else codes.transpose(2, 0, 1))[None])


@pytest.mark.parametrize(("name", "count"), list(zip(INT8_FILES, (300, 300, 300, 8))))
def test_int8_files_end_as_near_the_reference_kernels_as_xnnpack_does(name, count, record_property):
    pytest.importorskip("ai_edge_litert")
    path, random = shared_file(name), np.random.default_rng(0)
    graph = nf.load(path)
    engines = open_litert(path, graph, reference=True), open_litert(path, graph), nf.compile(graph, threads=1)
    all_feeds = [{value.name: image(random, value) for value in graph.inputs} for _ in range(count)]
    reference, xnnpack, ours = (
        np.array([engine.run(feeds)[graph.outputs[0].name] for feeds in all_feeds], np.int32) for engine in engines
    )
    error, theirs = np.abs(ours - reference).mean(), np.abs(xnnpack - reference).mean()
    record_property("mean steps", f"{error:.3f} against {theirs:.3f}")
    assert reference.std(0).mean() > 4 * theirs > 0
    assert error <= 1.5 * theirs


@pytest.mark.parametrize("name", INT8_FILES)
def test_int8_files_leave_as_onnx_with_integer_kernels(name, tmp_path):
    pytest.importorskip("ai_edge_litert")
    path = tmp_path / "out.onnx"
    assert "LiteRT" in nf.export(shared_file(name), path).check.oracle
    fused = fused_counts(path)
    assert (fused["QLinearConv"], fused["QGemm"]) == (op_counts(path)["Conv"], 1)


def test_quantized_minilm_gives_the_embeddings_of_onnx_runtime(record_property):
    tokenizer = pytest.importorskip("tokenizers").Tokenizer.from_file(str(zoo.hub_file(*MINILM, "tokenizer.json")))
    tokenizer.no_padding()
    path, cosines, embeddings = zoo.MINILM_INT8.path(), [], []
    engines = nf.compile(path, threads=1), open_onnxruntime(path)
    for sentence in SENTENCES:
        ids = np.array([tokenizer.encode(sentence).ids], np.int64)
        feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        means = (engine.run(feeds)["last_hidden_state"][0].mean(0) for engine in engines)
        ours, theirs = (mean / np.linalg.norm(mean) for mean in means)
        cosines.append(ours @ theirs)
        embeddings.append(ours)
    record_property("cosine", f"mean {np.mean(cosines):.5f}, least {min(cosines):.5f}")
    assert len(cosines) == 50 and np.mean(cosines) >= 0.995
    assert np.mean(np.array(embeddings) @ np.transpose(embeddings)) < 0.3
