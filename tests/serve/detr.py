"""DETR as a model of the type `rfdetr`, exported on first use."""

from benchmarks import torch_zoo, zoo

SIDE = 320


def _export(path):
    import torch

    class BackgroundFirst(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.detr = torch_zoo.SUITE["detr"].module()

        def forward(self, images):
            found = self.detr(pixel_values=images)
            return found.pred_boxes, torch.cat([found.logits[..., 91:], found.logits[..., 1:91]], -1)

    names = {"input_names": ["images"], "output_names": ["boxes", "logits"]}
    example = (torch.zeros(1, 3, SIDE, SIDE),)
    torch.onnx.export(BackgroundFirst().eval(), example, path, external_data=False, verbose=False, **names)


DETR = zoo.Model("detr-frigate", _export, zoo.normal("images", 1, 3, SIDE, SIDE))
