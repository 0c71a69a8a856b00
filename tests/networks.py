"""Small networks with random weights."""

import torch
import transformers

from rotbench import load_detector
from rotbench.detector import TrainingRecord
from rotbench.models import assembled
from rotbench.models.heads import HeadShape
from rotbench.models.split import Preprocessing
from tests.helpers import randomise_norms, save_image, write_json


def random_detector(model, blends=False):
    torch.manual_seed(0)
    architecture = assembled.describe(model, HeadShape(64, 1, (4, 64) if "fcos" in model else None))
    detector = assembled.build(architecture, ["a", "b"], Preprocessing(short_side=100))
    randomise_norms(detector.network)
    for name, weight in detector.head.named_parameters():
        if name.endswith("bias") and weight.mean() < -4:
            weight.data.zero_()  # A new head's prior would keep every score under the floor.
    if blends:
        detector.add_blend((1.0, 0.3, 0.2)).uprightness.normal_()
    detector.training = TrainingRecord("ours4", "auto")
    return detector.to("cpu")


def random_detr():
    """A small DETR on timm's ResNet, as the published one is."""
    torch.manual_seed(0)
    backbone = transformers.TimmBackboneConfig(backbone="resnet18", out_indices=[1, 2, 3, 4])
    layers = {
        "encoder_layers": 1,
        "decoder_layers": 2,
        "encoder_ffn_dim": 32,
        "decoder_ffn_dim": 32,
    }
    config = transformers.DetrConfig(
        backbone_config=backbone, d_model=32, id2label={0: "a", 1: "b"}, init_std=0.3, **layers
    )
    model = randomise_norms(transformers.DetrForObjectDetection(config))
    return load_detector(model.eval(), device="cpu")


def write_photos(folder, images):
    """A dataset of these images, with one object in each and the classes of the networks here."""
    records, objects = [], []
    for id_, pixels in enumerate(images, 1):
        save_image(folder / "images" / f"{id_}.png", pixels)
        height, width = pixels.shape[:2]
        records.append({"id": id_, "file_name": f"{id_}.png", "width": width, "height": height})
        objects.append({"id": id_, "image_id": id_, "category_id": 1, "bbox": [2, 2, 15, 15]})
    categories = [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}]
    document = {"images": records, "annotations": objects, "categories": categories}
    return write_json(folder / "annotations.json", document)
