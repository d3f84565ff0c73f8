"""Models for the conversion benchmarks, written as their users would write them: no wrappers, no export hints.

torchvision's weights are seeded, not trained. Batch norms are fitted to made-up pictures and score thresholds
are set from them, so that answers depend on the input and detectors find differing numbers of boxes.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torchvision
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


@dataclass(frozen=True)
class Example:
    model: nn.Module
    sample: Callable[[int], tuple]
    """The inputs of the sample with this number."""
    inputs: tuple[str, ...] | None = None
    """As `--input` takes them."""


def picture(number: int, side: int) -> Tensor:
    """Coloured blobs with some noise, in 0..1."""
    random = torch.Generator().manual_seed(number)
    blobs = torch.rand(1, 3, 4 + number % 5, 4 + number % 5, generator=random)
    smooth = nn.functional.interpolate(blobs, side, mode="bilinear")
    return smooth * 0.8 + 0.2 * torch.rand(1, 3, side, side, generator=random)


def fitted(model: nn.Module, run: Callable[[], object]) -> nn.Module:
    """In eval mode, with the batch-norm statistics of one run."""
    norms = [
        module for module in model.eval().modules() if isinstance(module, nn.modules.batchnorm._BatchNorm)
    ]
    for norm in norms:
        norm.train().momentum = 1.0
        # At full gain an untrained deep network is chaotic, and rounding alone would change its answers.
        nn.init.uniform_(norm.weight, 0.3, 0.6)
        nn.init.normal_(norm.bias, 0.3, 0.2)
    with torch.no_grad():
        run()
    return model.eval()


def pictures(side: int) -> Tensor:
    return torch.cat([picture(100 + number, side) for number in range(4)])


def on_pictures(model: nn.Module, side: int) -> Example:
    return Example(fitted(model, lambda: model(pictures(side))), lambda number: (picture(number, side),))


def mobilenet() -> Example:
    return on_pictures(torchvision.models.mobilenet_v3_small(), 224)


def lraspp() -> Example:
    return on_pictures(torchvision.models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None), 128)


def distilbert() -> Example:
    from transformers import AutoModelForSequenceClassification

    def sample(number: int) -> tuple[Tensor, Tensor]:
        length = 8 + 5 * number % 31
        ids = torch.randint(1000, 20000, (1, length), generator=torch.Generator().manual_seed(number))
        return ids, (torch.arange(length) < length - number % 3)[None].long()

    model = AutoModelForSequenceClassification.from_pretrained(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    )
    return Example(model, sample, ("input_ids:1xlength=2..64:int64", "attention_mask:1xlength=2..64:int64"))


class Speech(nn.Module):
    """A TDNN, then an LSTM over the frames that are not padding."""

    def __init__(self) -> None:
        super().__init__()
        self.tdnn = nn.Sequential(
            *(nn.Conv1d(20, 32, 5, padding=2), nn.ReLU(), nn.BatchNorm1d(32)),
            *(nn.Conv1d(32, 32, 3, padding=2, dilation=2), nn.ReLU(), nn.BatchNorm1d(32)),
        )
        self.lstm = nn.LSTM(32, 24, batch_first=True, bidirectional=True)
        self.head = nn.Linear(48, 12)

    def forward(self, frames: Tensor, length: Tensor) -> Tensor:
        features = self.tdnn(frames.transpose(1, 2)).transpose(1, 2)
        packed = pack_padded_sequence(features, length.cpu(), batch_first=True, enforce_sorted=False)
        steps, _ = pad_packed_sequence(self.lstm(packed)[0], batch_first=True)
        return self.head(steps).log_softmax(-1)


def tdnn() -> Example:
    def sample(number: int) -> tuple[Tensor, Tensor]:
        frames = torch.randn(1, 50, 20, generator=torch.Generator().manual_seed(number))
        return frames, torch.tensor([50 - 7 * number % 47], dtype=torch.int32)

    model = Speech()
    return Example(fitted(model, lambda: model(*sample(0))), sample)


class LoopingHead(nn.Module):
    """A small SSD whose NMS is a Python loop."""

    def __init__(self, classes: int = 3, cells: int = 8) -> None:
        super().__init__()
        self.classes, self.threshold = classes, 0.5
        self.body = nn.Sequential(nn.Conv2d(3, 16, 8, 8), nn.BatchNorm2d(16), nn.ReLU())
        self.offsets, self.scores = nn.Conv2d(16, 4, 3, padding=1), nn.Conv2d(16, classes, 3, padding=1)
        self.scores.weight.data *= 8
        self.register_buffer("centres", torch.cartesian_prod(*[(torch.arange(cells) + 0.5) / cells] * 2))

    def suppress(self, boxes: Tensor, scores: Tensor) -> Tensor:
        areas = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
        order = scores.argsort(descending=True)
        keep = order[:0]
        while order.numel() > 0:
            best, rest = order[:1], order[1:]
            keep = torch.cat([keep, best])
            sides = torch.min(boxes[best, 2:], boxes[rest, 2:]) - torch.max(boxes[best, :2], boxes[rest, :2])
            shared = sides[:, 0].clamp(min=0) * sides[:, 1].clamp(min=0)
            order = rest[shared / (areas[best] + areas[rest] - shared) <= 0.3]
        return keep

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        features = self.body(image)
        offsets, scores = (
            self.offsets(features)[0].flatten(1).t(),
            self.scores(features)[0].flatten(1).softmax(0),
        )
        centres, halves = self.centres + 0.05 * offsets[:, :2], 0.15 * offsets[:, 2:].exp()
        boxes = torch.cat([centres - halves, centres + halves], 1)
        found, confidences, labels = [], [], []
        for label in range(1, self.classes):
            likely = scores[label] > self.threshold
            keep = self.suppress(boxes[likely], scores[label][likely])
            found.append(boxes[likely][keep])
            confidences.append(scores[label][likely][keep])
            labels.append(torch.full_like(keep, label))
        return torch.cat(found), torch.cat(confidences), torch.cat(labels)


def ssd_head() -> Example:
    return on_pictures(LoopingHead(), 64)


def _detector(model: nn.Module, head: nn.Module, side: int, boxes: int) -> Example:
    """With the threshold at which one picture gives this many boxes."""
    fitted(model, lambda: model(list(pictures(side))))
    with torch.no_grad():
        scores = model([picture(0, side)[0]])[0]["scores"]
    head.score_thresh = float(scores[boxes - 1 : boxes + 1].mean())
    return Example(model, lambda number: ([picture(number, side)[0]],))


def ssdlite() -> Example:
    model = torchvision.models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None)
    for block in model.head.classification_head.module_list[:2]:
        block[-1].weight.data *= 3
    for block in model.head.classification_head.module_list[2:]:  # too few cells to fit a batch norm on
        block[-1].weight.data *= 0.1
    return _detector(model, model, 320, boxes=30)


def mask_rcnn() -> Example:
    model = torchvision.models.detection.maskrcnn_resnet50_fpn(
        weights_backbone=None, min_size=128, max_size=128, rpn_post_nms_top_n_test=50, rpn_pre_nms_top_n_test=200,
        box_detections_per_img=12, box_score_thresh=0.0,
    )  # fmt: skip
    return _detector(model, model.roi_heads, 128, boxes=5)


TABLE = {
    "mobilenet": mobilenet,
    "lraspp": lraspp,
    "distilbert": distilbert,
    "tdnn": tdnn,
    "ssd_head": ssd_head,
    "ssdlite": ssdlite,
    "mask_rcnn": mask_rcnn,
}


def _block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.SiLU(True),
    )


class Yolo(nn.Module):
    """Split blocks, pyramid pooling, a feature pyramid, boxes as distributions on a cached grid, and NMS."""

    def __init__(self, classes: int = 6, bins: int = 8) -> None:
        super().__init__()
        self.classes, self.bins, self.threshold, self.grid = classes, bins, 0.6, None
        self.stem = nn.Sequential(_block(3, 8, 3, 2), _block(8, 16, 3, 2), _block(16, 32, 3, 2))
        self.inner, self.merge, self.down = _block(16, 16), _block(48, 32, 1), _block(32, 32, 3, 2)
        self.pool, self.pooled, self.neck = nn.MaxPool2d(5, 1, 2), _block(96, 32, 1), _block(64, 32)
        self.heads = nn.ModuleList(nn.Conv2d(32, 4 * bins + classes, 1) for _ in range(2))
        for head in self.heads:
            head.weight.data *= 3

    def forward(self, image: Tensor) -> Tensor:
        halves = list(self.stem(image).chunk(2, 1))
        fine = self.merge(torch.cat([*halves, halves[1] + self.inner(halves[1])], 1))
        levels = [self.down(fine)]
        levels.extend(self.pool(levels[-1]) for _ in range(2))
        coarse = self.pooled(torch.cat(levels, 1))
        maps = [self.neck(torch.cat([fine, nn.functional.interpolate(coarse, scale_factor=2.0)], 1)), coarse]
        if self.grid is None:
            cells = [
                torch.cartesian_prod(*[torch.arange(side) + 0.5 for side in m.shape[2:]]).flip(1)
                for m in maps
            ]
            self.grid = (
                torch.cat(cells),
                torch.cat([torch.full((len(c), 1), 8.0 * 2**n) for n, c in enumerate(cells)]),
            )
        rows = torch.cat([head(m).flatten(2) for head, m in zip(self.heads, maps, strict=True)], 2)[0].t()
        reach, scores = rows.split([4 * self.bins, self.classes], 1)
        reach = reach.reshape(-1, 4, self.bins).softmax(2) @ torch.arange(self.bins).float()
        boxes = torch.cat([self.grid[0] - reach[:, :2], self.grid[0] + reach[:, 2:]], 1) * self.grid[1]
        confidence, label = scores.sigmoid().max(1, keepdim=True)
        found = torch.cat([boxes, confidence, label.float()], 1)[confidence.view(-1) > self.threshold]
        found = found[torchvision.ops.nms(found[:, :4] + found[:, 5:] * 256, found[:, 4], 0.45)[:100]]
        found[:, :4] = found[:, :4].clamp(0, image.shape[-1])
        return found


def whisper_encoder() -> Example:
    from transformers import WhisperModel

    encoder = WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    return Example(
        encoder, lambda n: (torch.randn(1, 80, 3000, generator=torch.Generator().manual_seed(n)) / 2,)
    )


def wav2vec2() -> Example:
    from transformers import Wav2Vec2ForCTC

    def sample(number: int) -> tuple[Tensor]:
        return (torch.randn(1, 4000 + 500 * (number % 8), generator=torch.Generator().manual_seed(number)),)

    model = Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    return Example(model, sample, ("input_values:1xsamples=1600..8000:float32",))


def _timm(name: str, side: int, **options: object) -> Callable[[], Example]:
    def make() -> Example:
        import timm

        return on_pictures(timm.create_model(name, num_classes=20, **options), side)

    return make


def _torchvision(name: str, side: int, **options: object) -> Callable[[], Example]:
    return lambda: on_pictures(torchvision.models.get_model(name, num_classes=20, **options), side)


def fcos() -> Example:
    from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
    from torchvision.ops.feature_pyramid_network import LastLevelP6P7

    backbone = resnet_fpn_backbone(
        backbone_name="resnet18", weights=None, norm_layer=nn.BatchNorm2d, returned_layers=[2, 3, 4],
        extra_blocks=LastLevelP6P7(256, 256),
    )  # fmt: skip
    model = torchvision.models.detection.FCOS(backbone, 5, min_size=96, max_size=96, score_thresh=0.0)
    return _detector(model, model, 96, boxes=20)


ARCHITECTURES = {
    "yolo": lambda: on_pictures(Yolo(), 96),
    "whisper_encoder": whisper_encoder,
    "wav2vec2": wav2vec2,
    "vit": _timm("vit_tiny_patch16_224", 64, img_size=64),
    "swin": _timm("swin_tiny_patch4_window7_224", 112, img_size=112, depths=(2, 2, 2, 1), embed_dim=24),
    "convnext_v2": _timm("convnextv2_atto", 64),
    "mobilevit": _timm("mobilevit_xxs", 96),
    "levit": _timm("levit_128s", 96, img_size=96),
    "ghostnet": _timm("ghostnet_050", 64),
    "edgenext": _timm("edgenext_xx_small", 64),
    "shufflenet_v2": _torchvision("shufflenet_v2_x0_5", 64),
    "squeezenet": _torchvision("squeezenet1_1", 64),
    "deeplab_v3": _torchvision("deeplabv3_mobilenet_v3_large", 64, weights_backbone=None),
    "fcos": fcos,
}
