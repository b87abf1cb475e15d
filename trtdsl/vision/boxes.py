"""From YOLO's predictions to the objects in a frame, in the DSL."""

from collections.abc import Callable

from trtdsl import ops
from trtdsl.errors import TrtDslError
from trtdsl.graph.size import minimum
from trtdsl.graph.tensor import Tensor
from trtdsl.ops.suppression import Kept, pick, suppress
from trtdsl.vision.letterbox import Letterbox
from trtdsl.vision.recipe import Recipe


def objects(predictions: Tensor, recipe: Recipe, box: Letterbox) -> dict[str, Tensor]:
    """Each result has `max_count` rows for an image, of which the first "count" are objects."""
    if recipe.nms_plugin:
        return _by_plugin(predictions, recipe, box)
    boxes, scores, labels, rest = _candidates(predictions, recipe)
    if recipe.multi_label and recipe.head != "end2end":
        every = _class_scores(predictions, recipe).flatten(1)
        scores, order = ops.topk(every, minimum(every.shape[1], recipe.candidates))
        rows, labels = order // recipe.classes, order % recipe.classes
        boxes, rest = pick(boxes, rows), None if rest is None else pick(rest, rows)
        kept = _kept(boxes, scores, labels, rest, recipe)
        all_took_part = (every > recipe.score_threshold).sum(1) <= recipe.candidates
        kept = kept._replace(complete=all_took_part | ops.eq(kept.counts, recipe.max_count))
    else:
        kept = _kept(boxes, scores, labels, rest, recipe)
    columns = {"scores": scores, "labels": labels.to("int32"), "boxes": boxes}
    found = kept.outputs(**columns, **({} if rest is None else {"rest": rest}))
    boxes, rest = found["boxes"], found.pop("rest", None)
    if recipe.task == "obb" and rest is not None:
        found["boxes"] = ops.cat(
            [box.back(boxes[..., :2], clip=False), boxes[..., 2:] / box.gain], 2
        )
        return found | {"angles": rest[..., 0]}
    found["boxes"] = _in_frame(boxes, box)
    if recipe.task == "pose" and rest is not None:
        points = rest.reshape(*rest.shape[:2], *recipe.kpt_shape)
        seen = [points[..., 2:]] if recipe.kpt_shape[1] == 3 else []
        return found | {"keypoints": ops.cat([box.back(points[..., :2]), *seen], dim=3)}
    return found if rest is None else found | {"mask_weights": rest}


def scored(x: Tensor, recipe: Recipe) -> tuple[Tensor, Tensor]:
    """The score and the label of each box or, with `multi_label`, of each of its classes."""
    _, scores, labels, _ = _candidates(x, recipe)
    if recipe.multi_label and recipe.head != "end2end":
        scores = _class_scores(x, recipe).flatten(1)
        labels = (ops.arange(scores.shape[1]) % recipe.classes).expand(scores.shape)
    return scores, labels.to("int32")


def _candidates(x: Tensor, recipe: Recipe) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """Boxes, scores, labels and what else there is, with a row for each candidate."""
    if recipe.head == "end2end":
        return x[..., :4], x[..., 4], x[..., 5], x[..., 6:] if x.shape[2] != 6 else None
    x = x.transpose(1, 2) if recipe.head == "cells" else x
    start = 4 + (recipe.head == "anchors")
    end = start + recipe.classes
    scores, labels = ops.max(x[..., start:end], 2)
    scores = scores * x[..., 4] if recipe.head == "anchors" else scores
    boxes = x[..., :4] if recipe.task == "obb" else _corners(x)
    return boxes, scores, labels, x[..., end:] if x.shape[2] != end else None


def _class_scores(x: Tensor, recipe: Recipe) -> Tensor:
    """(n, candidates, classes)"""
    if recipe.head == "cells":
        return x[:, 4 : 4 + recipe.classes].transpose(1, 2)
    return x[..., 5 : 5 + recipe.classes] * x[..., 4:5]


def _corners(x: Tensor) -> Tensor:
    centre, half = x[..., :2], x[..., 2:4] / 2
    return ops.cat([centre - half, centre + half], dim=2)


def _in_frame(boxes: Tensor, box: Letterbox) -> Tensor:
    return box.back(boxes.reshape(*boxes.shape[:2], 2, 2), clip=box.fit != "val").flatten(2)


def iou_threshold(recipe: Recipe) -> float:
    usual = 0.45 if recipe.head == "anchors" else 0.7
    return usual if recipe.iou_threshold is None else recipe.iou_threshold


def _kept(
    boxes: Tensor, scores: Tensor, labels: Tensor, rest: Tensor | None, recipe: Recipe
) -> Kept:
    if recipe.head == "end2end":  # sorted already, and trained to need no suppression
        best = scores[:, : minimum(scores.shape[1], recipe.max_count)]
        count = (best > recipe.score_threshold).sum(1).to("int32")
        return Kept(ops.arange(best.shape[1]).expand(best.shape), count, count > -1)
    groups = labels if recipe.by_class else None
    limits = recipe.score_threshold, recipe.max_count, recipe.candidates
    if recipe.task == "obb" and rest is not None:
        return suppress(
            _rotated_overlaps(boxes, rest, iou_threshold(recipe)), scores, groups, *limits
        )
    named = dict(zip(("score_threshold", "max_count", "candidates"), limits, strict=True))
    return ops.nms(boxes, scores, iou_threshold(recipe), labels=groups, **named)  # type: ignore[arg-type]


def _rotated_overlaps(
    boxes: Tensor, angles: Tensor, threshold: float
) -> Callable[[Tensor], Tensor]:
    """By ProbIoU (Llerena et al., 2021), which takes a box for a Gaussian, as training does."""

    def overlaps(indices: Tensor) -> Tensor:
        x, y, width, height = ops.unbind(pick(boxes, indices), 2)
        angle = pick(angles, indices)[..., 0]
        cos, sin, long, short = (
            ops.cos(angle),
            ops.sin(angle),
            width * width / 12,
            height * height / 12,
        )
        moments = long * cos * cos + short * sin * sin, long * sin * sin + short * cos * cos
        xx, yy, xy = (m[:, :, None] + m[:, None] for m in (*moments, (long - short) * cos * sin))
        dx, dy = (v[:, :, None] - v[:, None] for v in (x, y))
        spread, area = xx * yy - xy * xy + 1e-7, width * height / 12
        apart = (yy * dx * dx - 2 * xy * dx * dy + xx * dy * dy) / (4 * spread)
        unlike = ops.log(spread / (4 * area[:, :, None] * area[:, None] + 1e-7)) / 2
        return 1 - ops.sqrt(1 - ops.exp(-(apart + unlike).clamp(1e-7, 100))) > threshold

    return overlaps


def _by_plugin(x: Tensor, recipe: Recipe, box: Letterbox) -> dict[str, Tensor]:
    if recipe.task != "detect" or recipe.head == "end2end":
        raise TrtDslError(
            "EfficientNMS serves plain detection that needs NMS. Leave out nms_plugin."
        )
    boxes, scores, labels, _ = _candidates(x, recipe)
    is_best = ops.eq(labels[..., None], ops.arange(recipe.classes))
    only_best = ops.where(is_best, scores[..., None], 0.0)
    count, boxes, scores, labels = ops.efficient_nms(
        boxes,
        _class_scores(x, recipe) if recipe.multi_label else only_best,
        iou_threshold(recipe),
        recipe.score_threshold,
        recipe.max_count,
        recipe.by_class,
    )
    return {
        "scores": scores,
        "labels": labels,
        "boxes": _in_frame(boxes, box),
        "count": count[:, 0],
    }
