"""Trains the model that `netfold demo` ships, and writes it with a few held-out samples into the package.

The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak, from the UCI Machine Learning
Repository (CC BY 4.0), as scikit-learn ships it: 1,797 images of 8×8 pixels.

    python scripts/train_demo_model.py
"""

from pathlib import Path

import numpy as np
import onnx
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

ASSETS = Path(__file__).resolve().parents[1] / "src/netfold/cli/assets"
CREDIT = (
    "Trained on Optical Recognition of Handwritten Digits by E. Alpaydin and C. Kaynak,"
    " UCI Machine Learning Repository, CC BY 4.0."
)
EPOCHS, BATCH, SHIPPED_SAMPLES = 15, 64, 8


def block(channels_in: int, channels_out: int) -> list[nn.Module]:
    return [nn.Conv2d(channels_in, channels_out, 3, padding=1, bias=False), nn.BatchNorm2d(channels_out), nn.ReLU()]


def train(images: torch.Tensor, digits: torch.Tensor) -> nn.Module:
    features = [*block(1, 16), *block(16, 32), nn.MaxPool2d(2), *block(32, 32), nn.MaxPool2d(2)]
    model = nn.Sequential(*features, nn.Flatten(), nn.Linear(32 * 2 * 2, 10))
    optimiser = torch.optim.AdamW(model.parameters(), lr=3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, EPOCHS)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), digits[batch]).backward()
            optimiser.step()
        schedule.step()
    return model.eval()


def export(model: nn.Module, example: torch.Tensor, path: Path) -> None:
    names = {"input_names": ["pixels"], "output_names": ["logits"]}
    proto = torch.onnx.export(model, (example,), dynamic_shapes=({0: "batch"},), verbose=False, **names).model_proto
    graph = proto.graph
    for item in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        del item.metadata_props[:]  # stack traces, with the paths of whoever ran this
    proto.doc_string = CREDIT
    onnx.save(proto, path)


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    data = load_digits()
    images = (data.images[:, None] / 16).astype(np.float32)
    seen, held_out, seen_digits, held_out_digits = train_test_split(
        images, data.target, test_size=0.2, random_state=0, stratify=data.target
    )
    model = train(torch.from_numpy(seen), torch.from_numpy(seen_digits))
    right = (model(torch.from_numpy(held_out)).argmax(1).numpy() == held_out_digits).sum()
    print(f"{right} of {len(held_out)} held-out digits are classified correctly")
    export(model, torch.from_numpy(held_out[:2]), ASSETS / "digits.onnx")
    shipped = slice(SHIPPED_SAMPLES)
    np.savez_compressed(ASSETS / "digits.npz", pixels=held_out[shipped], digits=held_out_digits[shipped])


if __name__ == "__main__":
    main()
