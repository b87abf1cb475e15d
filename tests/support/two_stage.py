"""Random R-CNNs whose regions and objects are of plausible sizes."""

import torch

from tests.support.randomise import randomise


@torch.no_grad()
def rcnn(name, min_size=800, max_size=1333, proposals=1000, max_count=100, classes=5):
    """By the name of torchvision's constructor, or one that ends in "resnet18"."""
    from torchvision.models import detection
    from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

    torch.manual_seed(0)
    settings = {"num_classes": classes, "max_size": max_size, "box_detections_per_img": max_count}
    settings |= {f"rpn_{when}_nms_top_n_test": proposals for when in ("pre", "post")}
    if name.endswith("resnet18"):
        kind = detection.MaskRCNN if "mask" in name else detection.FasterRCNN
        model = kind(resnet_fpn_backbone(backbone_name="resnet18", weights=None), **settings)
    else:
        model = getattr(detection, name)(weights_backbone=None, **settings)
    rpn, boxes, masks = (
        model.rpn.head,
        model.roi_heads.box_predictor,
        model.roi_heads.mask_predictor,
    )
    spreads = {rpn.cls_logits: 1, rpn.bbox_pred: 0.2, boxes.cls_score: 1.5, boxes.bbox_pred: 1}
    spreads |= {masks.mask_fcn_logits: 2} if masks else {}

    def scale(layer, inputs):
        """Once, on the first map that it sees."""
        if spread := spreads.pop(layer, None):
            layer.weight *= spread / layer.forward(*inputs).std()

    model.transform.min_size = (128,)
    hooks = [layer.register_forward_pre_hook(scale) for layer in spreads]
    randomise(model, torch.rand(1, 3, 100, 140))
    for hook in hooks:
        hook.remove()
    model.transform.min_size = (min_size,)
    return model
