import torch

import opbook

roi_align = opbook.build(".").roi_align


class Features(torch.nn.Module):
    def forward(self, image: torch.Tensor, boxes: torch.Tensor) -> torch.Tensor:
        return roi_align(image, boxes, pooled_size=(3, 3)).square().sum((2, 3))


example = torch.zeros(1, 2, 8, 8), torch.zeros(4, 5)
free = {"image": {2: "height", 3: "width"}, "boxes": {0: "count"}}
torch.onnx.export(Features().eval(), example, "features.onnx", dynamic_shapes=free)
